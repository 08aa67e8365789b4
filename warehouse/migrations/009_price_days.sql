-- The files that 0.2.0 stored, whose days are the UTC dates of their timestamps. The writer reads
-- each payload again, corrects the days and deletes the row. A live fetch has the right days.
CREATE TABLE internal.price_files_to_redate (
    snapshot_id INTEGER NOT NULL,
    is_reported BOOLEAN NOT NULL DEFAULT false  -- The user was told that its payload is unreadable.
);

INSERT INTO internal.price_files_to_redate (snapshot_id)
SELECT snapshot_id
FROM internal.price_files JOIN snapshots USING (snapshot_id)
WHERE snapshots.source <> 'CoinPaprika';
