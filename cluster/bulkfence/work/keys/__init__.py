"""Keys and DML: what one record at a time would do, worked out for many at once."""
