"""The data of a run: its snapshot, the results of its steps, and its outcome."""
