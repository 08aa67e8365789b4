CREATE OR REPLACE VIEW market_cluster_history AS
SELECT
    runs.run_id,
    runs.as_of,
    runs.recipe AS source,
    coin.key,
    coin.symbol,
    coin.coin_name,
    coin.price,
    coin.market_cap,
    coin.volume,
    coin.price_change,
    coin.volatility,
    coin.btc_correlation,
    coin.benchmark,
    coin.days_priced,
    assignments.cluster_id,
    clusters.name AS cluster_name,
    assignments.pc1,
    assignments.pc2,
    coin.untrimmed_volatility,
    coin.is_pegged,
    coin.is_calm,
    coin.is_inverse,
    coin.redenominated_on,
    coin.day_shift
FROM runs
JOIN assignments ON assignments.run_id = runs.run_id
JOIN clusters ON clusters.run_id = runs.run_id AND clusters.cluster_id = assignments.cluster_id
JOIN internal.market_rows AS coin ON coin.snapshot_id = runs.snapshot_id AND coin.key = assignments.key
WHERE runs.dataset = 'coins:market';

CREATE OR REPLACE VIEW internal.market_run AS
SELECT run_id, snapshot_id, as_of, recipe AS source
FROM runs
WHERE dataset = 'coins:market' AND is_current
ORDER BY recipe IN (SELECT source FROM internal.market_source) DESC, run_id DESC
LIMIT 1;

CREATE OR REPLACE VIEW market_clusters AS
SELECT * FROM market_cluster_history WHERE run_id = (SELECT run_id FROM internal.market_run);

COMMENT ON VIEW market_cluster_history IS 'One row per coin and published run of the market.';
COMMENT ON COLUMN market_cluster_history.run_id IS 'The run.';
COMMENT ON COLUMN market_cluster_history.as_of IS 'The last day of the prices that it used.';
COMMENT ON COLUMN market_cluster_history.source IS 'Whose prices, as in prices.source. Each source is a series of its own.';
COMMENT ON COLUMN market_cluster_history.key IS 'The vendor''s id for the coin, or its symbol where a file has no id.';
COMMENT ON COLUMN market_cluster_history.symbol IS 'The ticker symbol.';
COMMENT ON COLUMN market_cluster_history.coin_name IS 'The coin''s name.';
COMMENT ON COLUMN market_cluster_history.price IS 'Its last price.';
COMMENT ON COLUMN market_cluster_history.market_cap IS 'Its last known market capitalisation.';
COMMENT ON COLUMN market_cluster_history.volume IS 'Its last known volume in 24 hours.';
COMMENT ON COLUMN market_cluster_history.price_change IS 'The change in price over 90 days, never trimmed, but adjusted for a redenomination: 0.25 is 25%.';
COMMENT ON COLUMN market_cluster_history.volatility IS 'Over 90 days, for a year, without its wildest days: 0.6 is 60%.';
COMMENT ON COLUMN market_cluster_history.btc_correlation IS 'The correlation of its daily returns with the benchmark''s, over up to 180 days.';
COMMENT ON COLUMN market_cluster_history.benchmark IS 'Bitcoin, or "the market" where the average coin stands in for it.';
COMMENT ON COLUMN market_cluster_history.days_priced IS 'On how many of the 90 days it has a price.';
COMMENT ON COLUMN market_cluster_history.cluster_id IS 'Means the same kind from one run to the next of a source.';
COMMENT ON COLUMN market_cluster_history.cluster_name IS 'How the kind behaves.';
COMMENT ON COLUMN market_cluster_history.pc1 IS 'The coin''s place on the run''s first principal component.';
COMMENT ON COLUMN market_cluster_history.pc2 IS 'On the second.';
COMMENT ON COLUMN market_cluster_history.untrimmed_volatility IS 'The same measure as volatility, on every day but that of a redenomination.';
COMMENT ON COLUMN market_cluster_history.is_pegged IS 'Whether its price has held a peg over 90 days, and its last price still does.';
COMMENT ON COLUMN market_cluster_history.is_calm IS 'Whether its volatility is under 40%, with no crash, and it follows neither a peg nor the benchmark.';
COMMENT ON COLUMN market_cluster_history.is_inverse IS 'Whether it moves against the benchmark.';
COMMENT ON COLUMN market_cluster_history.redenominated_on IS 'The last day of the 90 whose leap was taken for a change of unit.';
COMMENT ON COLUMN market_cluster_history.day_shift IS '-1 or 1 where its prices match the benchmark''s of the day before or after; otherwise 0.';

COMMENT ON VIEW market_clusters IS 'One row per coin in the current run of the source that was clustered last.';
COMMENT ON COLUMN market_clusters.run_id IS 'The run.';
COMMENT ON COLUMN market_clusters.as_of IS 'The last day of the prices that it used.';
COMMENT ON COLUMN market_clusters.source IS 'Whose prices, as in prices.source. Each source is a series of its own.';
COMMENT ON COLUMN market_clusters.key IS 'The vendor''s id for the coin, or its symbol where a file has no id.';
COMMENT ON COLUMN market_clusters.symbol IS 'The ticker symbol.';
COMMENT ON COLUMN market_clusters.coin_name IS 'The coin''s name.';
COMMENT ON COLUMN market_clusters.price IS 'Its last price.';
COMMENT ON COLUMN market_clusters.market_cap IS 'Its last known market capitalisation.';
COMMENT ON COLUMN market_clusters.volume IS 'Its last known volume in 24 hours.';
COMMENT ON COLUMN market_clusters.price_change IS 'The change in price over 90 days, never trimmed, but adjusted for a redenomination: 0.25 is 25%.';
COMMENT ON COLUMN market_clusters.volatility IS 'Over 90 days, for a year, without its wildest days: 0.6 is 60%.';
COMMENT ON COLUMN market_clusters.btc_correlation IS 'The correlation of its daily returns with the benchmark''s, over up to 180 days.';
COMMENT ON COLUMN market_clusters.benchmark IS 'Bitcoin, or "the market" where the average coin stands in for it.';
COMMENT ON COLUMN market_clusters.days_priced IS 'On how many of the 90 days it has a price.';
COMMENT ON COLUMN market_clusters.cluster_id IS 'Means the same kind from one run to the next of a source.';
COMMENT ON COLUMN market_clusters.cluster_name IS 'How the kind behaves.';
COMMENT ON COLUMN market_clusters.pc1 IS 'The coin''s place on the run''s first principal component.';
COMMENT ON COLUMN market_clusters.pc2 IS 'On the second.';
COMMENT ON COLUMN market_clusters.untrimmed_volatility IS 'The same measure as volatility, on every day but that of a redenomination.';
COMMENT ON COLUMN market_clusters.is_pegged IS 'Whether its price has held a peg over 90 days, and its last price still does.';
COMMENT ON COLUMN market_clusters.is_calm IS 'Whether its volatility is under 40%, with no crash, and it follows neither a peg nor the benchmark.';
COMMENT ON COLUMN market_clusters.is_inverse IS 'Whether it moves against the benchmark.';
COMMENT ON COLUMN market_clusters.redenominated_on IS 'The last day of the 90 whose leap was taken for a change of unit.';
COMMENT ON COLUMN market_clusters.day_shift IS '-1 or 1 where its prices match the benchmark''s of the day before or after; otherwise 0.';
