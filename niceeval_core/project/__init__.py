"""A user's project: settings, discovery and installed plugins."""
