CREATE TABLE internal.table_files (snapshot_id INTEGER NOT NULL, file_hash VARCHAR NOT NULL);

COMMENT ON TABLE internal.table_files IS 'One row per snapshot of a table, stored or withdrawn, except those stored by 0.2.0 or earlier.';
COMMENT ON COLUMN internal.table_files.snapshot_id IS 'The snapshot.';
COMMENT ON COLUMN internal.table_files.file_hash IS 'SHA-256 of the file alone. snapshots.content_hash also covers the key column and the reading options.';

CREATE TABLE internal.failed_inputs (
    run_id INTEGER NOT NULL,
    file_hash VARCHAR,
    as_of DATE,
    is_dated BOOLEAN NOT NULL
);

COMMENT ON TABLE internal.failed_inputs IS 'One row per run whose input file did not become a snapshot, except those stored by 0.2.0 or earlier.';
COMMENT ON COLUMN internal.failed_inputs.run_id IS 'The run.';
COMMENT ON COLUMN internal.failed_inputs.file_hash IS 'SHA-256 of the file; NULL if it could not be read.';
COMMENT ON COLUMN internal.failed_inputs.as_of IS 'The date that its snapshot would have had; NULL if the file is missing and no date was stated.';
COMMENT ON COLUMN internal.failed_inputs.is_dated IS 'False where as_of is only the modification date.';

CREATE TABLE internal.frozen_measures (
    snapshot_id INTEGER NOT NULL,
    last_file_id INTEGER NOT NULL
);

COMMENT ON TABLE internal.frozen_measures IS 'One row per snapshot of market measures that cannot be recomputed, because forget erased some of its prices.';
COMMENT ON COLUMN internal.frozen_measures.snapshot_id IS 'The snapshot of measures.';
COMMENT ON COLUMN internal.frozen_measures.last_file_id IS 'The highest snapshot_id of a price file at that time. The measures use no file with a higher one.';
