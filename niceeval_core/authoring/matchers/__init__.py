"""The matchers of `niceeval_core.expect`."""
