"""The pool of fenced engines, and the Ray cluster that it lives in."""
