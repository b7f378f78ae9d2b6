"""The kinds of page that a site has. Each module answers for its own paths."""
