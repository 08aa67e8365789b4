CREATE OR REPLACE VIEW {view} AS
SELECT
    assignments.run_id,
    assignments.key,
    data.* EXCLUDE (key),
    assignments.cluster_id,
    clusters.name AS cluster_name
FROM ({rows}) AS data
JOIN assignments ON assignments.key = data.key
JOIN clusters ON clusters.run_id = assignments.run_id AND clusters.cluster_id = assignments.cluster_id
WHERE assignments.run_id = {run_id};

COMMENT ON VIEW {view} IS 'One row per clustered row of the dataset, in its current run.';
COMMENT ON COLUMN {view}.run_id IS 'The run.';
COMMENT ON COLUMN {view}.key IS 'The row''s key as text, or its number where the table has no key.';
COMMENT ON COLUMN {view}.cluster_id IS 'Means the same group from one run to the next.';
COMMENT ON COLUMN {view}.cluster_name IS 'What sets the cluster apart.';
