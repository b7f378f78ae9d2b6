"""Deciding which attempt starts next, and when no more should."""
