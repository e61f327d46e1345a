"""The other ways to preprocess, which `bench` measures against."""
