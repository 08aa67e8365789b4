-- Each coin's cleaned returns over the 180 days up to a date, beside those of the benchmark.
--   move: the log return since the coin's previous price. A redenomination counts as 0.
--   daily_return: the same for one day, clipped to the coin's limit; NULL for a redenomination.
--   redenomination_factor: the new price over the old one, on the day of a redenomination.
--   benchmark: Bitcoin, or "the market" where the average coin is used instead.
--   day_shift: -1 or 1 where the prices match the benchmark's of the day before or after; else 0.
--   benchmark_return: the benchmark's daily return over the same days, shifted by day_shift.
CREATE OR REPLACE MACRO market_returns(of_source, up_to) AS TABLE
WITH returns AS MATERIALIZED (
    FROM internal.clean_returns(of_source, up_to)
),

recent_coins AS MATERIALIZED (
    SELECT
        key,
        arg_max(symbol, day) AS symbol,
        arg_max(coin_name, day) AS coin_name,
        arg_max(market_cap, day) AS market_cap,
        median(price) AS median_price,
        count(*) AS days_priced,
        min(up_to::DATE - day) AS days_unpriced
    FROM prices
    WHERE source = of_source AND day > up_to::DATE - 90 AND day <= up_to::DATE
    GROUP BY key
),

-- Small tokens also use Bitcoin's symbol, so a match by symbol or name needs a large market cap.
bitcoin AS MATERIALIZED (
    SELECT key
    FROM recent_coins
    WHERE days_priced >= 30 AND days_unpriced < 7 AND (
        lower(key) IN ('bitcoin', 'btc-bitcoin', 'btc', 'xbt')
        OR (upper(symbol) IN ('BTC', 'XBT') OR lower(coin_name) = 'bitcoin')
        AND coalesce(market_cap >= (SELECT median(market_cap) FROM recent_coins), true)
    )
    ORDER BY median_price DESC, key
    LIMIT 1
),

-- Bitcoin's log returns, or without Bitcoin the average coin's. Their cumulative sum lets a coin's
-- return across a gap be compared with the benchmark's over the same days.
benchmark_days AS (
    SELECT day, min(previous_day) AS previous_day,
        coalesce(avg(daily_return * sqrt(day - previous_day)), 0) AS move
    FROM returns
    WHERE key = coalesce((SELECT key FROM bitcoin), key)
    GROUP BY day
),

benchmark_levels AS MATERIALIZED (
    SELECT day, sum(move) OVER (ORDER BY day) AS level FROM benchmark_days
    UNION ALL
    SELECT min(previous_day), 0 FROM benchmark_days
),

-- The benchmark's return over each span that occurs, and over that span a day earlier and later.
benchmark_returns AS MATERIALIZED (
    SELECT
        spans.day,
        previous_day,
        day_shift,
        (later.level - earlier.level) / sqrt(spans.day - previous_day) AS benchmark_return
    FROM (SELECT DISTINCT day, previous_day FROM returns) AS spans
    CROSS JOIN (VALUES (-1), (0), (1)) AS shifts(day_shift)
    JOIN benchmark_levels AS later ON later.day = spans.day + day_shift
    JOIN benchmark_levels AS earlier ON earlier.day = previous_day + day_shift
),

-- Files differ in how they date a price, so each file's segment of a coin's history is tested for
-- a shift separately. Segments of fewer than 20 returns are tested together.
file_segments AS MATERIALIZED (
    SELECT returns.*, if(return_count >= 20, snapshot_id, 0) AS part_id
    FROM returns
    JOIN (SELECT key, snapshot_id, count(*) AS return_count FROM returns GROUP BY ALL)
        USING (key, snapshot_id)
),

lagged_correlations AS (
    SELECT
        key,
        part_id,
        day_shift,
        least(corr(daily_return, benchmark_return), 0.999) AS correlation,
        regr_count(daily_return, benchmark_return) AS shared_days
    FROM file_segments JOIN benchmark_returns USING (day, previous_day)
    GROUP BY ALL
    HAVING shared_days >= 10 AND isfinite(corr(daily_return, benchmark_return))
),

-- A segment is shifted if its correlation with the benchmark at a lag of one day is at least 0.5,
-- and exceeds that at lag 0 by four standard errors of Fisher's z.
shifts AS (
    SELECT key, part_id, arg_max(other.day_shift, other.correlation) AS day_shift
    FROM lagged_correlations AS other JOIN lagged_correlations AS same USING (key, part_id)
    WHERE same.day_shift = 0 AND other.correlation >= 0.5
        AND atanh(greatest(other.correlation, 0)) - atanh(greatest(same.correlation, 0))
            > 4 / sqrt(other.shared_days - 3)
    GROUP BY ALL
)

SELECT
    key,
    day,
    previous_day,
    move,
    daily_return,
    redenomination_factor,
    if(EXISTS (FROM bitcoin), 'Bitcoin', 'the market') AS benchmark,
    day_shift,
    benchmark_return
FROM (
    SELECT file_segments.*, coalesce(day_shift, 0) AS day_shift
    FROM file_segments LEFT JOIN shifts USING (key, part_id)
)
LEFT JOIN benchmark_returns USING (day, previous_day, day_shift);
