"""The generated pipeline against the other ways to do its job, side by side."""
