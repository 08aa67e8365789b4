CREATE OR REPLACE VIEW coin_cluster_history AS
SELECT
    runs.run_id,
    runs.as_of,
    runs.recipe,
    coins.key,
    coins.symbol,
    coins.coin_name,
    coins.algorithm,
    coins.proof_type,
    coins.total_coins_mined,
    coins.total_coin_supply,
    coins.is_capped,
    assignments.cluster_id,
    clusters.name AS cluster_name,
    assignments.pc1,
    assignments.pc2,
    assignments.pc3
FROM runs
JOIN assignments ON assignments.run_id = runs.run_id
JOIN clusters ON clusters.run_id = runs.run_id AND clusters.cluster_id = assignments.cluster_id
JOIN coins ON coins.snapshot_id = runs.snapshot_id AND coins.key = assignments.key
WHERE runs.dataset = 'coins';

COMMENT ON VIEW coin_cluster_history IS 'One row per coin and published run.';
COMMENT ON COLUMN coin_cluster_history.run_id IS 'The run.';
COMMENT ON COLUMN coin_cluster_history.as_of IS 'The snapshot''s date.';
COMMENT ON COLUMN coin_cluster_history.recipe IS 'The recipe''s name.';
COMMENT ON COLUMN coin_cluster_history.key IS 'The coin''s Id where the source has one, else its symbol.';
COMMENT ON COLUMN coin_cluster_history.symbol IS 'The ticker symbol.';
COMMENT ON COLUMN coin_cluster_history.coin_name IS 'The coin''s name.';
COMMENT ON COLUMN coin_cluster_history.algorithm IS 'Its hashing algorithm, as spelled.';
COMMENT ON COLUMN coin_cluster_history.proof_type IS 'Its proof type, as spelled.';
COMMENT ON COLUMN coin_cluster_history.total_coins_mined IS 'Coins mined so far.';
COMMENT ON COLUMN coin_cluster_history.total_coin_supply IS 'The most there can be; NULL where no cap is known.';
COMMENT ON COLUMN coin_cluster_history.is_capped IS 'False where no cap is known.';
COMMENT ON COLUMN coin_cluster_history.cluster_id IS 'Means the same group from one run to the next of a recipe.';
COMMENT ON COLUMN coin_cluster_history.cluster_name IS 'What sets the cluster apart.';
COMMENT ON COLUMN coin_cluster_history.pc1 IS 'The coin''s place on the run''s first principal component.';
COMMENT ON COLUMN coin_cluster_history.pc2 IS 'On the second.';
COMMENT ON COLUMN coin_cluster_history.pc3 IS 'On the third.';
