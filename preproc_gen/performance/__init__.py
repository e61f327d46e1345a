"""This package measures and tunes a pipeline's speed, for `bench` and `tune`."""
