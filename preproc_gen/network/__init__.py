"""The user's model: what its file says, and how it is wired into the ensemble."""
