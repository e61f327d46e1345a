"""Where a tensor that was preprocessed on the client arrives."""
