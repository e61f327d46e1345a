"""Files that preproc-gen copies into a model repository or parses."""
