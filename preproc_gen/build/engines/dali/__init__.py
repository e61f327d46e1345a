"""The pipeline as a DALI graph. No other package imports DALI."""
