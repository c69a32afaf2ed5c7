"""What runs inside an engine's process."""
