"""`niceeval mine`: finding tasks in a repository's history."""
