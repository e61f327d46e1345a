"""This package maintains a repository over time: generate, deploy, status and doctor."""
