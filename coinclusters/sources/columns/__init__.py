"""Convert a grid of cells to named, typed columns with a key. `assembly` is the entry point."""
