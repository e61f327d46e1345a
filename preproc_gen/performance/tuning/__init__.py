"""Finding the instances, threads and batch size with which an endpoint serves most."""
