"""A whole run of `infer`."""
