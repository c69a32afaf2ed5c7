"""What an engine runs. Nothing here knows of Ray."""
