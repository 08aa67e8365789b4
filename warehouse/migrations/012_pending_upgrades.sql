CREATE TABLE internal.pending_upgrades (name VARCHAR NOT NULL);

COMMENT ON TABLE internal.pending_upgrades IS 'One row per Python step of a migration that the writer has yet to finish.';
COMMENT ON COLUMN internal.pending_upgrades.name IS 'The step: a function in warehouse/upgrades.py.';

-- Even a new warehouse needs this step, since it may be rebuilt from the payloads of 0.1.0.
INSERT INTO internal.pending_upgrades VALUES ('delete_table_payloads');

INSERT INTO internal.pending_upgrades
SELECT 'redate_price_files' WHERE EXISTS (FROM internal.price_files_to_redate);

-- 0.1.0 had only the first migration. Later releases apply the first two in one transaction.
INSERT INTO internal.pending_upgrades
SELECT unnest(['quarantine_future_runs', 'register_prefect_databases'])
FROM internal.migrations AS first, internal.migrations AS second
WHERE first.name = '001_first_tables.sql' AND second.name = '002_comments.sql'
    AND first.applied_at <> second.applied_at;

COMMENT ON TABLE internal.table_files IS 'One row per snapshot of a table, stored or withdrawn. One stored by 0.2.0 or earlier has a row only if payloads/ had a copy of its file.';
