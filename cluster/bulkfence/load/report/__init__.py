"""What a load did: its counts, its rejects and its status."""
