"""Checking a repository out into a sandbox, through a cache on the host."""
