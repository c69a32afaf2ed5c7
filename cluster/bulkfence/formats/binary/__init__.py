"""The parts of the Parquet, ORC and Avro readers and writers."""
