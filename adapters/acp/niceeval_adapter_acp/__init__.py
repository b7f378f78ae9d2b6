"""Evaluate any agent that speaks the Agent Client Protocol with niceeval."""
