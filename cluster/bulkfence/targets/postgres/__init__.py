"""PostgreSQL. Engines decode and encode; the server enforces its own constraints, in one transaction."""
