"""Working out what a preprocessing model does, through inference requests alone."""
