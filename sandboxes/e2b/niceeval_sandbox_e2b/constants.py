"""What the provider shares with the modules that import the SDK, which it loads late."""

from niceeval_core.extend import AsyncioLoop

LOOP = AsyncioLoop("niceeval-e2b")
TEMPLATE_SCHEME = "e2b://"
KEY_FIX = "fix: set E2B_API_KEY, in the environment or in .env, to a key from e2b.dev/dashboard"
