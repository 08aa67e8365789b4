CREATE OR REPLACE VIEW market_peers AS
SELECT run.run_id, peers.key, coin.symbol, peer_key, peer.symbol AS peer_symbol, rank, correlation
FROM internal.market_run AS run
JOIN internal.market_peers AS peers ON peers.snapshot_id = run.snapshot_id
JOIN internal.market_rows AS coin ON coin.snapshot_id = run.snapshot_id AND coin.key = peers.key
JOIN internal.market_rows AS peer ON peer.snapshot_id = run.snapshot_id AND peer.key = peer_key
ORDER BY peers.key, rank;

COMMENT ON VIEW market_peers IS 'One row per coin of market_clusters and each of the ten that move most like it.';
COMMENT ON COLUMN market_peers.run_id IS 'The run.';
COMMENT ON COLUMN market_peers.key IS 'The coin.';
COMMENT ON COLUMN market_peers.symbol IS 'Its ticker symbol.';
COMMENT ON COLUMN market_peers.peer_key IS 'The other coin.';
COMMENT ON COLUMN market_peers.peer_symbol IS 'Its ticker symbol.';
COMMENT ON COLUMN market_peers.rank IS '1 for the closest.';
COMMENT ON COLUMN market_peers.correlation IS 'The correlation of their daily returns, over up to 180 days.';
