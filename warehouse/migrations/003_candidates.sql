CREATE TABLE candidates (
    run_id INTEGER NOT NULL,
    method VARCHAR NOT NULL,
    scale VARCHAR NOT NULL,
    k INTEGER NOT NULL,
    score DOUBLE NOT NULL,
    is_chosen BOOLEAN NOT NULL,
    evidence VARCHAR,
    is_runner_up BOOLEAN NOT NULL,
    sizes INTEGER[],
    names VARCHAR[]
);

COMMENT ON TABLE candidates IS 'One row per clustering that a run weighed.';
COMMENT ON COLUMN candidates.run_id IS 'The run.';
COMMENT ON COLUMN candidates.method IS 'As in runs.';
COMMENT ON COLUMN candidates.scale IS 'With --scale auto, log if skewed columns were logged, else standard. Otherwise the recipe''s scale.';
COMMENT ON COLUMN candidates.k IS 'Its number of clusters.';
COMMENT ON COLUMN candidates.score IS 'Higher is better. How cleanly it parts the rows, 0 to 1, plus 1 for evidence. For a linkage, or k-means at a fixed scale: the sharpness of the elbow.';
COMMENT ON COLUMN candidates.is_chosen IS 'The one published: the highest score, unless k was given or the series held its choice.';
COMMENT ON COLUMN candidates.evidence IS 'elbow if the curve bends sharply at k, valleys if sparse ground parts the clusters, else NULL.';
COMMENT ON COLUMN candidates.is_runner_up IS 'The best one that differs from the chosen one.';
COMMENT ON COLUMN candidates.sizes IS 'The runner-up''s cluster sizes, largest first. Estimated from a sample above 1,000 rows.';
COMMENT ON COLUMN candidates.names IS 'The runner-up''s cluster names, in that order.';

COMMENT ON COLUMN runs.method IS 'kmeans, mixture, density, ward, single, complete or average. Only a run that failed can have auto.';
COMMENT ON COLUMN runs.is_elbow_clear IS 'Whether the rows form natural groups at this k. NULL where k was given.';
COMMENT ON COLUMN merges.step IS 'The step, from 1. With m leaves (one more than there are steps), it makes node m + step - 1.';
COMMENT ON COLUMN merges.left_node IS 'One node joined. Nodes under m are leaves: see assignments.node.';
COMMENT ON COLUMN assignments.node IS 'Its leaf in merges, for a hierarchical run. In a large table many rows share a leaf.';
