"""Apache Iceberg. Engines write the data files; pyiceberg keeps the metadata."""
