"""This package is the model that receives a tensor from a client that preprocesses."""
