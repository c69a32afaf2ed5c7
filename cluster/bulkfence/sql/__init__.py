"""Statements: DDL, SELECT over scans, and INSERT as a load."""
