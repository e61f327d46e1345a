"""This package runs `eval`, which scores a pipeline on labelled photos.

`eval --search` scores a model under many conventions instead, and ranks them. A convention is one
usual way to preprocess: a channel order, a scaling, a padding and a resize filter.
"""
