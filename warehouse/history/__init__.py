"""Store, find and remove snapshots, runs and series."""
