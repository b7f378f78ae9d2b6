"""From stored results to what is shown."""
