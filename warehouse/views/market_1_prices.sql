CREATE OR REPLACE VIEW prices AS
SELECT source, key, day, price, market_cap, volume, symbol, coin_name, snapshot_id
FROM internal.prices
WHERE NOT is_replaced;

COMMENT ON VIEW prices IS 'One row per source, coin and day.';
COMMENT ON COLUMN prices.source IS 'The vendor, or the name of a table''s history. Each has its own keys.';
COMMENT ON COLUMN prices.key IS 'The vendor''s id for the coin, or its symbol where a file has no id, with its name if another coin has that symbol.';
COMMENT ON COLUMN prices.day IS 'The day that the price closes: in UTC, or the date that a daily bar covers.';
COMMENT ON COLUMN prices.price IS 'The last price up to the end of the day, as it came. Always above zero.';
COMMENT ON COLUMN prices.market_cap IS 'The market capitalisation; NULL if missing or zero.';
COMMENT ON COLUMN prices.volume IS 'The amount traded in 24 hours, if the source gives it.';
COMMENT ON COLUMN prices.symbol IS 'The ticker symbol.';
COMMENT ON COLUMN prices.coin_name IS 'The coin''s name.';
COMMENT ON COLUMN prices.snapshot_id IS 'The file or fetch that it came in.';
