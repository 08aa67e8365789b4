"""File readers. Each converts one format to a `Grid` of untyped columns."""
