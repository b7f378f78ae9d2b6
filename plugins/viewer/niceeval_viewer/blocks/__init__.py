"""What the templates need worked out in order to draw each kind of block."""
