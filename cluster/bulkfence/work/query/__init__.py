"""A query that runs in an engine: on the files themselves, or on rows that its client hands in."""
