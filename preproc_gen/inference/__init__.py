"""This package runs `infer`: it sends photos and videos through a pipeline and saves results."""
