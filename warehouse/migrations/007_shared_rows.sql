-- Which snapshots of a large table share rows: see coinclusters/datasets/shared_rows.py.
CREATE TABLE internal.shared_rows (
    snapshot_id INTEGER NOT NULL,
    dataset VARCHAR NOT NULL,
    base_id INTEGER NOT NULL -- Its own id, where it is stored whole.
);
