"""What a table does with each file that it is given, and what it remembers of it. docs/feeds.md has the rules."""
