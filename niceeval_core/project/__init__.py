"""A user's project: its settings and prices, and finding its evals and experiments."""
