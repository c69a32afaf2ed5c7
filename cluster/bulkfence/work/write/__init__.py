"""Writing a table's data files."""
