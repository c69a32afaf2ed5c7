"""Table definitions, their types and their DDL."""
