"""A stand-in for the ZCode CLI, written from descriptions of its protocol.

It runs on Debian's python3-minimal, given a copy of `json`: so no `http`, `queue` or `uuid`.
"""
