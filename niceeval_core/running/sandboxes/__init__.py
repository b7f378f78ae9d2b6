"""Sandboxes in a run: their images, their lives, sharing them, and what is left of them."""
