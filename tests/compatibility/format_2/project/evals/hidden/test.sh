grep -q 42 link
