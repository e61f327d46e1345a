"""This package runs `audit`: it works out what a preprocessing model does, from probe images."""
