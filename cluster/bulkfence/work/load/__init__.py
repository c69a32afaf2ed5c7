"""The request that loads one split."""
