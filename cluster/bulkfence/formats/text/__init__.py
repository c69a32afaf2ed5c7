"""What the text formats share: scanning, reading and writing."""
