"""A load, from the user's options to its commit.

Read submit.py, which begins a load or finds the unfinished one that is meant, and then driver.py, which runs it.
"""
