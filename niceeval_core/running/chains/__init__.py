"""Running a chain: its evals in turn, and what each leaves for the next."""
