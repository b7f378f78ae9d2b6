"""Deciding by tests whether a change to some code is right."""
