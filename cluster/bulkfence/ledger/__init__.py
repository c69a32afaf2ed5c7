"""What the home stores: definitions, journals, recovery points, manifests and the log."""
