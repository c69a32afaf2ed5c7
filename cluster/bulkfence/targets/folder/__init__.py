"""External tables: plain folders of files."""
