"""The exported form of results, a tree of JSON files, and how it is read as a record."""

FORMAT = "niceeval.results"
SCHEMA_VERSION = 1
