"""This package writes the file of `infer --output`, and resumes a job from it."""
