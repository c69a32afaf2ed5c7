"""The ways in which records get into a table."""
