"""A model's score on labelled photos, through a server or under each likely preprocessing."""
