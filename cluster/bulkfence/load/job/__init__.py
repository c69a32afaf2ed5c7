"""What the user asked for: options, job files, sources and limits."""
