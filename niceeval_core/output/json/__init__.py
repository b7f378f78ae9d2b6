"""The documents that `--json` prints. Their keys are public, and never translated."""
