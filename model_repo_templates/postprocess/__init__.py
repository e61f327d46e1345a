"""NAME_postprocess: a Python-backend model that needs only numpy."""
