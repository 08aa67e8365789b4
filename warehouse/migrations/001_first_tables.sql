-- The text after each table and column of schema main becomes its COMMENT.

CREATE SCHEMA segments;
CREATE SEQUENCE internal.snapshot_ids;
CREATE SEQUENCE internal.run_ids;

CREATE TABLE internal.series (
    dataset VARCHAR NOT NULL,
    recipe VARCHAR NOT NULL,
    last_cluster_id INTEGER NOT NULL,
    PRIMARY KEY (dataset, recipe)
);

CREATE TABLE snapshots ( -- One row per ingested input.
    snapshot_id INTEGER NOT NULL, -- The snapshot; a later ingest has a higher id.
    dataset VARCHAR NOT NULL, -- coins, or the name given to segment.
    as_of DATE NOT NULL, -- The day that the data describes.
    is_dated BOOLEAN NOT NULL, -- False where as_of is only the file's modification date.
    source VARCHAR NOT NULL, -- The file's name, or "live API".
    source_kind VARCHAR NOT NULL, -- coinlist, coindesk or table. Sizes compare within one kind.
    key_column VARCHAR, -- Where the keys came from; NULL where rows were numbered.
    row_count INTEGER NOT NULL, -- Rows in the input, kept or not.
    content_hash VARCHAR NOT NULL, -- SHA-256 of the input, which names a coin list's payload.
    ingested_at TIMESTAMP NOT NULL -- When it was stored, in UTC.
);

CREATE TABLE withdrawn_snapshots ( -- One row per snapshot that was withdrawn.
    snapshot_id INTEGER NOT NULL, -- The id that it had.
    dataset VARCHAR NOT NULL, -- Its dataset.
    as_of DATE NOT NULL, -- The date that it had.
    source VARCHAR NOT NULL, -- The file's name, or "live API".
    content_hash VARCHAR NOT NULL, -- SHA-256 of the input, which names a coin list's payload.
    withdrawn_at TIMESTAMP NOT NULL -- When it was withdrawn, in UTC.
);

CREATE TABLE coins ( -- One row per coin per snapshot, kept or not.
    snapshot_id INTEGER NOT NULL, -- The snapshot.
    key VARCHAR NOT NULL, -- The coin's Id where the source has one, else its symbol.
    symbol VARCHAR, -- The ticker symbol. Symbols get renamed and reused.
    coin_name VARCHAR, -- CoinName: a label, never a feature.
    algorithm VARCHAR, -- Algorithm, as spelled.
    is_trading BOOLEAN, -- IsTrading.
    proof_type VARCHAR, -- ProofType, as spelled.
    total_coins_mined DOUBLE, -- TotalCoinsMined.
    total_coin_supply DOUBLE, -- TotalCoinSupply or MaxSupply; NULL if missing or no cap is known.
    is_capped BOOLEAN -- False where no cap is known; NULL where the supply is missing.
);

CREATE TABLE runs ( -- One row per snapshot and recipe, and per attempt that failed before it had a snapshot.
    run_id INTEGER NOT NULL, -- The run.
    snapshot_id INTEGER, -- Its snapshot; NULL where the input was unusable.
    dataset VARCHAR NOT NULL, -- coins, or the name given to segment.
    as_of DATE, -- The snapshot's date.
    recipe VARCHAR, -- The recipe's name; segment for a table. With dataset it names the series.
    method VARCHAR, -- kmeans, ward, single, complete or average.
    status VARCHAR NOT NULL, -- published, rejected or failed.
    is_current BOOLEAN NOT NULL, -- True for the newest published run of its series.
    message VARCHAR, -- Why it was not published, or notes on the result, one to a line.
    k INTEGER, -- The number of clusters.
    is_elbow_clear BOOLEAN, -- False where no k stands out; NULL where k was given.
    row_count INTEGER, -- Rows that passed the filters.
    feature_count INTEGER, -- Columns after encoding.
    component_count INTEGER, -- Principal components kept.
    explained_variance DOUBLE, -- The share of the variance that those components hold.
    totss DOUBLE, -- Total sum of squares, in the components' space.
    tot_withinss DOUBLE, -- Sum of squares within clusters: the inertia.
    betweenss DOUBLE, -- totss less tot_withinss.
    silhouette DOUBLE, -- Mean silhouette, from -1 to 1; sampled on large tables.
    flow_run_id VARCHAR, -- The Prefect flow run.
    finished_at TIMESTAMP NOT NULL, -- When it was stored, in UTC.
    recipe_json JSON, -- The whole recipe.
    model_json JSON, -- The fitted parameters: encoding, scaling, components and centres.
    versions JSON NOT NULL -- The versions of Python and of the libraries.
);

CREATE TABLE filter_funnel ( -- One row per run and filter.
    run_id INTEGER NOT NULL, -- The run.
    step INTEGER NOT NULL, -- The filter's place in the order; 0 is the input.
    rule VARCHAR NOT NULL, -- What a row must satisfy.
    remaining INTEGER NOT NULL -- Rows left after it.
);

CREATE TABLE exclusions ( -- One row per row that a run left out.
    run_id INTEGER NOT NULL, -- The run.
    key VARCHAR NOT NULL, -- The row.
    rule VARCHAR NOT NULL, -- The first rule that it broke.
    column_name VARCHAR NOT NULL, -- The column that broke it.
    value VARCHAR -- The offending value, or the text that could not be read; NULL if missing.
);

CREATE TABLE validations ( -- One row per expectation checked.
    run_id INTEGER NOT NULL, -- The run.
    suite VARCHAR NOT NULL, -- snapshot, filters, continuity, integrity or quality.
    expectation VARCHAR NOT NULL, -- The Great Expectations type.
    column_name VARCHAR, -- The column checked, if one.
    description VARCHAR NOT NULL, -- What was expected, in words.
    severity VARCHAR NOT NULL, -- blocking stops the run; warning does not.
    success BOOLEAN NOT NULL, -- Whether it held.
    unexpected_count INTEGER NOT NULL, -- Rows that broke it; 1 for a failed check of a whole table.
    message VARCHAR -- What was wrong, where it failed.
);

CREATE TABLE components ( -- One row per principal component kept.
    run_id INTEGER NOT NULL, -- The run.
    component INTEGER NOT NULL, -- Its number, from 1.
    explained_variance_ratio DOUBLE NOT NULL -- Its share of the variance.
);

CREATE TABLE loadings ( -- One row per component and feature.
    run_id INTEGER NOT NULL, -- The run.
    component INTEGER NOT NULL, -- The component, from 1.
    feature VARCHAR NOT NULL, -- An encoded column, such as proof_type=PoS.
    weight DOUBLE NOT NULL -- The scaled feature's weight in the component.
);

CREATE TABLE elbow ( -- One row per k tried.
    run_id INTEGER NOT NULL, -- The run.
    k INTEGER NOT NULL, -- The number of clusters.
    inertia DOUBLE NOT NULL, -- Sum of squares within clusters, on all rows.
    within_ratio DOUBLE, -- inertia over totss.
    silhouette DOUBLE, -- Mean silhouette; higher is better.
    calinski_harabasz DOUBLE, -- Calinski-Harabasz index; higher is better.
    davies_bouldin DOUBLE -- Davies-Bouldin index; lower is better.
);

CREATE TABLE assignments ( -- One row per row clustered.
    run_id INTEGER NOT NULL, -- The run.
    key VARCHAR NOT NULL, -- The row.
    cluster_id INTEGER NOT NULL, -- Its cluster.
    distance DOUBLE NOT NULL, -- Euclidean distance to its cluster's centre, over all components.
    runner_up_id INTEGER, -- The other cluster whose centre is nearest.
    is_outlier BOOLEAN NOT NULL, -- True where it lies unusually far out in its cluster.
    pc1 DOUBLE NOT NULL, -- Its place on the first component.
    pc2 DOUBLE, -- On the second, if there is one.
    pc3 DOUBLE, -- On the third, if there is one.
    node INTEGER -- Its leaf in merges, for a hierarchical run.
);

CREATE TABLE clusters ( -- One row per cluster of a run.
    run_id INTEGER NOT NULL, -- The run.
    cluster_id INTEGER NOT NULL, -- Means the same group from one run to the next in a series.
    name VARCHAR NOT NULL, -- What sets it apart; unique within the run.
    size INTEGER NOT NULL, -- Its rows.
    withinss DOUBLE NOT NULL, -- Its sum of squares.
    stability DOUBLE, -- Mean Jaccard over resamples: under 0.6 is noise, from 0.85 highly stable.
    rule VARCHAR NOT NULL, -- A SQL predicate over the series' view that picks out its rows.
    rule_precision DOUBLE NOT NULL, -- The share of the rule's rows that are in the cluster.
    rule_recall DOUBLE NOT NULL -- The share of the cluster's rows that the rule finds.
);

CREATE TABLE cluster_centers ( -- One row per cluster and component.
    run_id INTEGER NOT NULL, -- The run.
    cluster_id INTEGER NOT NULL, -- The cluster.
    component INTEGER NOT NULL, -- The component, from 1.
    value DOUBLE NOT NULL -- The centre's place on it.
);

CREATE TABLE cluster_profiles ( -- One row per cluster and numeric column, or category.
    run_id INTEGER NOT NULL, -- The run.
    cluster_id INTEGER NOT NULL, -- The cluster.
    column_name VARCHAR NOT NULL, -- The source column.
    category VARCHAR, -- The category, spellings folded and rare ones as (other); NULL for a number.
    statistic VARCHAR NOT NULL, -- What value holds: median for a number, share for a category.
    value DOUBLE, -- The statistic in the cluster, in original units.
    population_value DOUBLE, -- The same over all clustered rows.
    contrast DOUBLE NOT NULL, -- How far this sets the cluster apart, from -1 (low) to 1 (high).
    low DOUBLE, -- A number's 10th percentile in the cluster.
    high DOUBLE, -- A number's 90th percentile in the cluster.
    mean DOUBLE, -- A number's mean in the cluster.
    population_mean DOUBLE -- A number's mean over all clustered rows.
);

CREATE TABLE cluster_lineage ( -- One row per event between consecutive runs of a series.
    run_id INTEGER NOT NULL, -- The later run.
    previous_run_id INTEGER NOT NULL, -- The earlier run.
    event VARCHAR NOT NULL, -- continued, split, merged, born or ended.
    from_cluster_id INTEGER, -- The cluster in the earlier run; NULL for born.
    to_cluster_id INTEGER, -- The cluster in the later run; NULL for ended.
    overlap DOUBLE NOT NULL, -- Jaccard overlap of the two clusters' members.
    shared_rows INTEGER NOT NULL -- Rows that are in both.
);

CREATE TABLE cluster_moves ( -- One row per row that entered, left or changed cluster since the previous run.
    run_id INTEGER NOT NULL, -- The later run.
    previous_run_id INTEGER NOT NULL, -- The earlier run.
    key VARCHAR NOT NULL, -- The row: its key in the later run, or in the earlier if it left.
    from_cluster_id INTEGER, -- Its earlier cluster; NULL if it entered.
    to_cluster_id INTEGER, -- Its later cluster; NULL if it left.
    cause VARCHAR NOT NULL -- entered; left; data if the earlier model would also move its new values; else model.
);

CREATE TABLE merges ( -- One row per step of a hierarchical run.
    run_id INTEGER NOT NULL, -- The run.
    step INTEGER NOT NULL, -- The step, from 1. With n rows, it makes node n + step - 1.
    left_node INTEGER NOT NULL, -- One node joined. Nodes under n are rows: see assignments.node.
    right_node INTEGER NOT NULL, -- The other node joined.
    height DOUBLE NOT NULL, -- The linkage distance between them.
    size INTEGER NOT NULL -- Rows under the new node.
);
