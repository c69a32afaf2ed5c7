"""Finding out how a text file is laid out and how its values are spelled."""
