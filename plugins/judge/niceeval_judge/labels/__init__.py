"""Checking the judge against a person's labels."""
