"""Calling users' asyncio and blocking code, checking its arguments and placing its errors."""
