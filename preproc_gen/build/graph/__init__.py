"""A spec as a list of steps, and the ensemble that follows from them."""
