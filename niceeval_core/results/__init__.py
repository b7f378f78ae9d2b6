"""Selections of stored results, and the statistics over them."""
