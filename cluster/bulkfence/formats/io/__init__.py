"""A file's bytes, wherever they are stored and however they are compressed."""
