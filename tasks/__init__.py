"""Prefect tasks: one for each step, with its retries, logs and artifacts."""
