"""Coding tasks in SWE-bench's shape: as folders and as rows."""
