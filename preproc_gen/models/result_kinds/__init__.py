"""The kinds of answer that a pipeline can give."""
