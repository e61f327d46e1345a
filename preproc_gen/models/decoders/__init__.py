"""One file for each layout of outputs. Each defines DECODER."""
