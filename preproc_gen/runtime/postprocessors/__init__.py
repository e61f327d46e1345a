"""Reading a network's outputs as an answer. Each kind of answer has its own settings."""
