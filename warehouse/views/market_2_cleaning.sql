-- Each coin's returns over the 180 days up to a date, without bad ticks, and with outliers clipped.
-- market_returns documents the columns.
CREATE OR REPLACE MACRO internal.clean_returns(of_source, up_to) AS TABLE
WITH raw_returns AS (
    SELECT
        key,
        day,
        snapshot_id,
        market_cap,
        ln(price) AS level,
        ln(price) - lag(ln(price)) OVER coin AS step_in,
        lead(ln(price)) OVER coin - ln(price) AS step_out,
        day - lag(day) OVER coin AS gap
    FROM prices
    WHERE source = of_source AND day > up_to::DATE - 180 AND day <= up_to::DATE
    WINDOW coin AS (PARTITION BY key ORDER BY day)
),

-- The 80th percentile of each coin's absolute daily log returns over the last 90 days.
typical_moves AS (
    SELECT key, quantile_cont(abs(step_in) / sqrt(gap), 0.8) AS usual_move
    FROM raw_returns
    WHERE day > up_to::DATE - 90
    GROUP BY key
),

-- A bad tick is a jump that the next price reverts. It is skipped, like a missing day.
valid_returns AS MATERIALIZED (
    SELECT
        key,
        day,
        snapshot_id,
        market_cap,
        usual_move,
        lag(day) OVER coin AS previous_day,
        level - lag(level) OVER coin AS move,
        move / sqrt(day - previous_day) AS daily_move
    FROM raw_returns JOIN typical_moves USING (key)
    WHERE NOT coalesce(
        abs(step_in) > greatest(6 * usual_move, 0.05) AND abs(step_in + step_out) < abs(step_in) / 4,
        false
    )
    WINDOW coin AS (PARTITION BY key ORDER BY day)
),

-- The context of each return, for the coins whose price has about doubled or halved in one step.
jumps AS (
    SELECT
        key,
        day,
        move,
        usual_move,
        -- The cap of the next price counts too, since a vendor's cap can be a day late.
        ln(max(market_cap) OVER nearby / min(market_cap) OVER nearby) AS cap_range,
        count(market_cap) OVER nearby = 3 AND cap_range > 0 AS has_live_cap,
        round(move / ln(10)) AS decimal_shift,
        count(*) OVER afterwards AS later_move_count,
        avg(abs(daily_move)) OVER afterwards AS later_move,
        count(*) FILTER (abs(move) > ln(5)) OVER (PARTITION BY key) AS fivefold_count
    FROM valid_returns
    WHERE key IN (SELECT key FROM valid_returns WHERE abs(move) > ln(1.8))
    WINDOW
        nearby AS (PARTITION BY key ORDER BY day ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING),
        afterwards AS (PARTITION BY key ORDER BY day ROWS BETWEEN 1 FOLLOWING AND 5 FOLLOWING)
),

-- A redenomination leaves the market cap unchanged. Without a cap, the evidence is a single jump
-- by a power of ten, with normal volatility after it. A factor of 0.1 is excluded, because a crash
-- of 90% is too common.
redenominations AS (
    SELECT key, day, exp(move) AS redenomination_factor
    FROM jumps
    WHERE abs(move) > greatest(ln(1.8), 6 * usual_move) AND CASE
        WHEN has_live_cap THEN cap_range < abs(move) / 3
        ELSE decimal_shift NOT IN (0, -1)
            AND abs(move - decimal_shift * ln(10)) < least(0.01 + 3 * usual_move, abs(decimal_shift) / 10)
            AND fivefold_count = 1
            AND later_move_count >= 3
            AND later_move < 0.001 + 2 * usual_move
    END
),

-- Returns are clipped at the fifth largest. So up to four jumps count as outliers, and more, as
-- when a peg breaks, count as volatility. Fivefold jumps are always outliers, since a feed can
-- misplace the decimal point repeatedly.
clip_limits AS (
    SELECT key, greatest(
        1.5 * any_value(usual_move), (max(abs(daily_move), 5) FILTER (abs(move) < ln(5)))[5]
    ) AS max_move
    FROM valid_returns
    WHERE day > up_to::DATE - 90
    GROUP BY key
)

SELECT
    key,
    day,
    previous_day,
    if(redenomination_factor IS NULL, move, 0) AS move,
    if(redenomination_factor IS NULL, least(greatest(daily_move, -max_move), max_move), NULL)
        AS daily_return,
    redenomination_factor,
    snapshot_id
FROM valid_returns JOIN clip_limits USING (key) LEFT JOIN redenominations USING (key, day)
WHERE previous_day IS NOT NULL;
