-- The snapshots that were fetched from a vendor, rather than read from a file.
CREATE OR REPLACE VIEW internal.price_fetches AS
SELECT files.*
FROM internal.price_files AS files JOIN snapshots USING (snapshot_id)
WHERE snapshots.source IN ('Binance', 'CoinPaprika');

-- Each of coin_keys with a gap from since to up_to: a day without a price that no answered request
-- covers.
--   start: the first such day.
--   is_waiting: the coin has too few prices to be clustered on up_to, but would have enough with
--     its gaps filled. Otherwise it has enough already, or is too new.
CREATE OR REPLACE MACRO internal.price_gaps(of_source, coin_keys, since, up_to) AS TABLE
WITH priced_days AS (
    SELECT key, day FROM prices
    WHERE source = of_source AND day BETWEEN least(since::DATE, up_to::DATE - 89) AND up_to::DATE
),

requested_ranges AS (
    SELECT key, requests.first_day, requests.last_day
    FROM internal.price_requests AS requests JOIN internal.price_files USING (snapshot_id)
    WHERE source = of_source
),

expected_days AS (
    SELECT key, day::DATE AS day
    FROM (SELECT unnest(coin_keys) AS key),
        (SELECT unnest(generate_series(since::DATE, up_to::DATE, INTERVAL 1 DAY)) AS day)
),

gaps AS (
    SELECT key, min(day) AS start, count(*) FILTER (day > up_to::DATE - 90) AS gap_count
    FROM expected_days
    ANTI JOIN priced_days USING (key, day)
    ANTI JOIN requested_ranges
        ON requested_ranges.key = expected_days.key AND day BETWEEN first_day AND last_day
    GROUP BY key
)

SELECT key, start, coalesce(price_count, 0) BETWEEN 30 - gap_count AND 29 AS is_waiting
FROM gaps LEFT JOIN (
    SELECT key, count(*) AS price_count FROM priced_days WHERE day > up_to::DATE - 90 GROUP BY key
) USING (key);

-- The coins that cannot be clustered on up_to only because their history has not been fetched yet.
-- They have a fetched price in the 7 days to that date, so a source of files has none. Days that
-- lie over 90 days before the last fetch will never be requested, and are not waited for.
CREATE OR REPLACE MACRO internal.waiting_coins(of_source, up_to) AS TABLE
SELECT key
FROM internal.price_gaps(
    of_source,
    (
        SELECT list(DISTINCT key)
        FROM internal.prices SEMI JOIN internal.price_fetches USING (snapshot_id)
        WHERE source = of_source AND day > up_to::DATE - 7 AND day <= up_to::DATE
    ),
    greatest(
        (SELECT max(last_day) - 90 FROM internal.price_fetches WHERE source = of_source),
        up_to::DATE - 89
    ),
    up_to
)
WHERE is_waiting;
