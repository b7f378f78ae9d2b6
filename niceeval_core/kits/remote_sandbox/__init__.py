"""The base of providers whose service can only run a command and move a file."""
