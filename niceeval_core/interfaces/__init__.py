"""The Protocols that plugins implement, and the hook specifications."""
