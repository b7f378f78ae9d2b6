"""What code, values and files a result depended on."""
