"""Keeping a served site as current as `niceeval show`, while the record and the project change."""
