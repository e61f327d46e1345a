"""Several networks, or several tiles, for one decoded photo."""
