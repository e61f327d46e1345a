"""This package reads frames from files, cameras and streams, and writes annotated videos."""
