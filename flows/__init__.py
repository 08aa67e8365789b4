"""Prefect flows: the order of the tasks, and the recomputation of stale runs."""
