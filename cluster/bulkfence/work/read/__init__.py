"""Reading sources and a table's stored files."""
