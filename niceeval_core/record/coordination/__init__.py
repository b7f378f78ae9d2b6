"""The tables through which invocations share one record, and recover after a crash."""
