CREATE OR REPLACE VIEW {view} AS
SELECT * EXCLUDE (recipe)
FROM coin_cluster_history
WHERE run_id = (SELECT run_id FROM runs WHERE dataset = 'coins' AND recipe = '{recipe}' AND is_current);

COMMENT ON VIEW {view} IS 'One row per coin in the current run of {recipe}.';
COMMENT ON COLUMN {view}.run_id IS 'The run.';
COMMENT ON COLUMN {view}.as_of IS 'The snapshot''s date.';
COMMENT ON COLUMN {view}.key IS 'The coin''s Id where the source has one, else its symbol.';
COMMENT ON COLUMN {view}.symbol IS 'The ticker symbol.';
COMMENT ON COLUMN {view}.coin_name IS 'The coin''s name.';
COMMENT ON COLUMN {view}.algorithm IS 'Its hashing algorithm, as spelled.';
COMMENT ON COLUMN {view}.proof_type IS 'Its proof type, as spelled.';
COMMENT ON COLUMN {view}.total_coins_mined IS 'Coins mined so far.';
COMMENT ON COLUMN {view}.total_coin_supply IS 'The most there can be; NULL where no cap is known.';
COMMENT ON COLUMN {view}.is_capped IS 'False where no cap is known.';
COMMENT ON COLUMN {view}.cluster_id IS 'Means the same group from one run to the next of a recipe.';
COMMENT ON COLUMN {view}.cluster_name IS 'What sets the cluster apart.';
COMMENT ON COLUMN {view}.pc1 IS 'The coin''s place on the run''s first principal component.';
COMMENT ON COLUMN {view}.pc2 IS 'On the second.';
COMMENT ON COLUMN {view}.pc3 IS 'On the third.';
