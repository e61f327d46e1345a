"""Tables, pictures, JSON lines and COCO files."""
