"""Text for people and for storage: redaction, diffs, wording and decoding."""
