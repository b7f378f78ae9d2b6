"""Reading an exported JSON tree as a record."""
