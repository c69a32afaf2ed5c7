"""The pool of engines: its rules, and the controller that carries them out."""
