"""The request that scans one split."""
