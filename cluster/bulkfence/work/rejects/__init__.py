"""Turning stored rejects into bad files and error tables."""
