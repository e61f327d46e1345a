"""Python-based stand-ins for the backends that nvidia-pytriton lacks."""
