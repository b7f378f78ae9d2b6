"""Finding installed plugins: drivers with stevedore, and hooks with pluggy."""
