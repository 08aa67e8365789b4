ALTER TABLE cluster_moves ADD COLUMN reason VARCHAR;
UPDATE cluster_moves SET reason = 'the boundary moved' WHERE cause = 'model';

COMMENT ON COLUMN cluster_moves.reason IS 'Which value changed from what to what, or that the boundary moved. NULL if the row entered or left, and for the data moves of runs stored by 0.1.0.';

CREATE TABLE internal.unsettled_runs (run_id INTEGER NOT NULL);

COMMENT ON TABLE internal.unsettled_runs IS 'One row per run that must be derived again before the next publish, since what came before it has changed.';
COMMENT ON COLUMN internal.unsettled_runs.run_id IS 'The run.';

-- In a message of 0.1.0, the notes on the input stand among these few on the result.
CREATE TABLE internal.input_notes AS
SELECT run_id, regexp_replace(
    message,
    '(?m)^(Unrelated to every|There is no clear elbow|The best k is|k stays at|\S+ is in the future).*\n?',
    '',
    'g'
) AS notes
FROM runs WHERE status = 'published' AND message IS NOT NULL;

COMMENT ON TABLE internal.input_notes IS 'One row per run with notes on how its input was read, which it keeps when it is derived again.';
COMMENT ON COLUMN internal.input_notes.run_id IS 'The run.';
COMMENT ON COLUMN internal.input_notes.notes IS 'The notes, one a line.';
