"""The Python engine's NAME_preprocess."""
