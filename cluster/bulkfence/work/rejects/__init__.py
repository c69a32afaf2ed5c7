"""Turning stored rejects into bad files and error tables, and following them through resubmits."""
