"""The steps of a run as plain functions, without Prefect or the warehouse."""
