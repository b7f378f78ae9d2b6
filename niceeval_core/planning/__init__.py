"""From a project and its record to a Plan, as pure functions."""
