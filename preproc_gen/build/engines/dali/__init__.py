"""This package builds the preprocessing as a DALI graph. No other package imports DALI."""
