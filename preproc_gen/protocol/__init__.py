"""This package holds what a client and a server agree on: names, the contract and results."""
