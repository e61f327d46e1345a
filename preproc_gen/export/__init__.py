"""What `infer` writes."""
