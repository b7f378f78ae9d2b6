"""A stand-in for the ZCode CLI, which behaves as the vendor's source says that it does.

It runs on Debian's python3-minimal, given a copy of `json`: so no `http`, `queue` or `uuid`.
"""
