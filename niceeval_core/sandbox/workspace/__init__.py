"""Finding what a turn changed in the workdir, and applying or undoing changes."""
