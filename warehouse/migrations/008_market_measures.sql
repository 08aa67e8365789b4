-- Runs that were stored before have NULL here until `rebuild` measures them again.
ALTER TABLE internal.market_rows ADD COLUMN untrimmed_volatility DOUBLE;
ALTER TABLE internal.market_rows ADD COLUMN is_pegged BOOLEAN;
ALTER TABLE internal.market_rows ADD COLUMN is_inverse BOOLEAN;
ALTER TABLE internal.market_rows ADD COLUMN is_calm BOOLEAN;
ALTER TABLE internal.market_rows ADD COLUMN redenominated_on DATE;
ALTER TABLE internal.market_rows ADD COLUMN skipped_ticks BIGINT;
ALTER TABLE internal.market_rows ADD COLUMN day_shift BIGINT;
ALTER TABLE internal.market_rows ADD COLUMN has_history BOOLEAN;
