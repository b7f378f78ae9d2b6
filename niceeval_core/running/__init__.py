"""Executes a Plan."""
