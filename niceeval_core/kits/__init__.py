"""Base classes for CLI adapters and remote providers. Only `extend` imports them."""
