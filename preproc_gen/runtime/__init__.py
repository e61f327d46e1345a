"""What runs inside Triton. It is imported here and copied there, so its imports are relative."""
