"""The DuckDB store. Nothing else opens its files."""
