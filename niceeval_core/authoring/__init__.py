"""What eval authors touch."""
