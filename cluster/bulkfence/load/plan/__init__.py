"""What a load will read, and in which splits."""
