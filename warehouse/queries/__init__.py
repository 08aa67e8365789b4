"""Queries on stored runs, for the commands, the report and the summaries of flow runs."""
