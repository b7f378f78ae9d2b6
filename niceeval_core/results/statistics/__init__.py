"""Rates, intervals, and the comparison of two experiments."""
