-- Every price of every file. One that a later file has replaced comes back if that is withdrawn.
CREATE TABLE internal.prices (
    snapshot_id INTEGER NOT NULL,
    source VARCHAR NOT NULL,
    key VARCHAR NOT NULL,
    symbol VARCHAR,
    coin_name VARCHAR,
    day DATE NOT NULL,
    price DOUBLE NOT NULL,
    market_cap DOUBLE,
    volume DOUBLE,
    is_replaced BOOLEAN NOT NULL DEFAULT false
);

-- The snapshots that brought prices.
CREATE TABLE internal.price_files (
    snapshot_id INTEGER NOT NULL,
    source VARCHAR NOT NULL,
    first_day DATE NOT NULL,
    last_day DATE NOT NULL
);

-- The days that the live source has answered for, whether or not it had prices on them.
CREATE TABLE internal.price_requests (
    snapshot_id INTEGER NOT NULL,
    key VARCHAR NOT NULL,
    first_day DATE NOT NULL,
    last_day DATE NOT NULL
);

-- What market_features gave for each snapshot that was clustered.
CREATE TABLE internal.market_rows (
    snapshot_id INTEGER NOT NULL,
    key VARCHAR NOT NULL,
    symbol VARCHAR,
    coin_name VARCHAR,
    price DOUBLE,
    market_cap DOUBLE,
    volume DOUBLE,
    price_change DOUBLE,
    volatility DOUBLE,
    btc_correlation DOUBLE,
    benchmark VARCHAR,
    days_priced BIGINT,
    days_unpriced BIGINT,
    is_alive BOOLEAN
);

-- One row: the source that `market` clustered last.
CREATE TABLE internal.market_source (source VARCHAR NOT NULL);

CREATE TABLE internal.market_peers (
    snapshot_id INTEGER NOT NULL,
    key VARCHAR NOT NULL,
    peer_key VARCHAR NOT NULL,
    rank INTEGER NOT NULL,
    correlation DOUBLE NOT NULL
);
