"""What the decoders of one kind of answer share."""
