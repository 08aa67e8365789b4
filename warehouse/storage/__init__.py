"""The private copy of the warehouse, its published copy, and the locks between processes."""
