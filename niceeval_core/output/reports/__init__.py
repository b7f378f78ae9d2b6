"""Reports: pages of blocks, made from a selection."""
