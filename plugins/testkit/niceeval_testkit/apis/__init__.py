"""A reply as each API writes it. These are pure functions."""
