"""A load: its plan, partitions, reject sink, commit and report."""
