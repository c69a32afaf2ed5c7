"""A scan: plan, prune and stream."""
