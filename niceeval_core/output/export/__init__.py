"""Writing results to files: the JSON tree, tables and ATIF trajectories."""
