"""Prefect's server as coinclusters runs it, its records, and the schedules of `serve`."""
