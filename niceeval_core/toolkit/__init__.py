"""What plugin authors reuse."""
