"""Telling from a network's tensors and values which decoder fits. None of it is served."""
