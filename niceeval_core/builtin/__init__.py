"""The built-in plugins. They register by entry point, as any other does."""
