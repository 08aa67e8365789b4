-- Each coin's measures up to a date: the rows that `coinclusters market` clusters.
CREATE OR REPLACE MACRO market_features(of_source, up_to) AS TABLE
WITH returns AS MATERIALIZED (
    SELECT *, up_to::DATE - day AS age, age < 90 AS is_recent FROM market_returns(of_source, up_to)
),

-- The raw prices of the last 90 days, each with its log return.
recent_prices AS MATERIALIZED (
    SELECT
        *,
        day > up_to::DATE - 14 AS is_lately,
        ln(price / lag(price) OVER coin) AS step,
        day - lag(day) OVER coin AS gap
    FROM prices
    WHERE source = of_source AND day > up_to::DATE - 180 AND day <= up_to::DATE
    WINDOW coin AS (PARTITION BY key ORDER BY day)
    QUALIFY day > up_to::DATE - 90
),

recent_coins AS MATERIALIZED (
    SELECT
        key,
        arg_max(symbol, day) AS symbol,
        arg_max(coin_name, day) AS coin_name,
        arg_max(price, day) AS price,
        arg_max(market_cap, day) AS market_cap,
        arg_max(volume, day) AS volume,
        median(price) AS median_price,
        coalesce(median(price) FILTER (is_lately), median(price)) AS latest_level,
        max(volume) FILTER (is_lately) AS latest_volume,
        count(DISTINCT market_cap) FILTER (is_lately) AS latest_caps,
        count(*) AS days_priced,
        min(up_to::DATE - day) AS days_unpriced
    FROM recent_prices
    GROUP BY key
),

-- Measures on the raw prices, adjusted only for redenominations.
untrimmed_measures AS (
    SELECT
        key,
        exp(least(sum(own_step), 100)) - 1 AS price_change,
        sqrt(365 * avg(own_step * own_step / gap)) AS untrimmed_volatility,
        max(day) FILTER (redenomination_factor IS NOT NULL) AS redenominated_on,
        count(step) - count(move) AS skipped_ticks
    FROM (
        SELECT key, day, gap, step, move, redenomination_factor,
            step - coalesce(ln(redenomination_factor), 0) AS own_step
        FROM recent_prices LEFT JOIN returns USING (key, day)
    )
    GROUP BY key
),

-- A peg is to one unit of the quote currency. A fund that accrues interest is above that, with very
-- low volatility. A stable price below it is a broken peg. The last price must be at the peg too.
pegs AS (
    SELECT
        key,
        abs(any_value(coin.price) / any_value(peg_price) - 1) <= 0.03
            AND avg((abs(recent_prices.price / peg_price - 1) <= 0.02)::INTEGER) >= 0.8
            AND (any_value(peg_price) < 1.02 OR quantile_cont(abs(step) / sqrt(gap), 0.8) < 0.0025)
            AS is_pegged
    FROM recent_prices
    JOIN (SELECT key, price, greatest(median_price, 1) AS peg_price FROM recent_coins)
        AS coin USING (key)
    GROUP BY key
),

return_statistics AS (
    SELECT
        key,
        sqrt(365 * avg(daily_return * daily_return) FILTER (is_recent)) AS volatility,
        max(abs(move) / sqrt(day - previous_day)) FILTER (is_recent) AS largest_move,
        corr(daily_return, benchmark_return) AS correlation,
        regr_count(daily_return, benchmark_return) AS shared_days,
        arg_max(day_shift, (abs(day_shift), day)) AS day_shift,
        avg(is_still::INTEGER) FILTER (is_recent) >= 0.5
            OR bool_and(is_still) FILTER (age < 14) AS is_frozen
    -- A move under 2e-7 is the rounding error of a stored number.
    FROM (SELECT *, abs(move) < 2e-7 AS is_still FROM returns)
    GROUP BY key
)

SELECT
    key,
    symbol,
    coin_name,
    price,
    market_cap,
    volume,
    round(price_change, 4) AS price_change,
    round(volatility, 5) AS volatility,
    -- A price that never moves has no correlation.
    CASE
        WHEN shared_days >= 10 AND isfinite(correlation) THEN round(correlation, 4)
        WHEN shared_days >= 10 THEN 0
    END AS btc_correlation,
    coalesce((SELECT any_value(benchmark) FROM returns), 'the market') AS benchmark,
    days_priced,
    days_unpriced,
    -- A constant price of 1 is an active peg, unless the coin has no volume and a constant cap.
    -- A dollar fund or a euro coin is slightly higher. Rounding to cents hides its moves, but its
    -- market cap still changes.
    NOT coalesce(is_frozen, false)
        OR (abs(latest_level - 1) < 0.02 AND (coalesce(latest_volume > 0, true) OR latest_caps > 1))
        OR (latest_level BETWEEN 1 AND 1.25 AND latest_caps >= 7) AS is_alive,
    round(untrimmed_volatility, 5) AS untrimmed_volatility,
    coalesce(is_pegged, false) AS is_pegged,
    -- A short history needs a stronger correlation, since gold's can be -0.5 for a month by chance.
    coalesce(btc_correlation <= least(-0.5, -tanh(4 / sqrt(shared_days))), false) AS is_inverse,
    -- Trimming hides a single crash, and a coin that has crashed is not calm.
    coalesce(volatility < 0.4 AND largest_move < 0.15 AND btc_correlation < 0.5, false)
        AND NOT (is_inverse OR coalesce(pegs.is_pegged, false)) AS is_calm,
    redenominated_on,
    skipped_ticks,
    coalesce(day_shift, 0)::BIGINT AS day_shift,
    key NOT IN (FROM internal.waiting_coins(of_source, up_to)) AS has_history
FROM recent_coins
JOIN untrimmed_measures USING (key)
JOIN pegs USING (key)
LEFT JOIN return_statistics USING (key)
ORDER BY market_cap DESC NULLS LAST, key;
