"""One attempt: its eval, its turns, live or replayed, and its result."""
