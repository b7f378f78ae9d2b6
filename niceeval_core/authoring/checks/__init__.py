"""The checks that an eval makes on turns and on the workspace, and its rewritten asserts."""
