"""Reports as text for people, on the command line and in Python."""
