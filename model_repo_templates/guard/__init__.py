"""NAME_guard: a Python-backend model that stops a bad upload before it joins a batch."""
