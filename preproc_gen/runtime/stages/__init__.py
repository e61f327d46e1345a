"""This package runs several networks, or one network on several tiles, for one decoded photo."""
