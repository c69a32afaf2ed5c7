"""The tuned path: scanners that find fields and converters that type them, compiled by Numba."""
