"""Starting Ray, and connecting to it."""
