-- No table changes. Applying a migration creates the macros in views/market_1_waiting.sql.
SELECT 1;
