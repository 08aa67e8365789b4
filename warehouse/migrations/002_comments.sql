COMMENT ON TABLE snapshots IS 'One row per ingested input.';
COMMENT ON COLUMN snapshots.snapshot_id IS 'The snapshot; a later ingest has a higher id.';
COMMENT ON COLUMN snapshots.dataset IS 'coins, or the name given to segment.';
COMMENT ON COLUMN snapshots.as_of IS 'The day that the data describes.';
COMMENT ON COLUMN snapshots.is_dated IS 'False where as_of is only the file''s modification date.';
COMMENT ON COLUMN snapshots.source IS 'The file''s name, or "live API".';
COMMENT ON COLUMN snapshots.source_kind IS 'coinlist, coindesk or table. Sizes compare within one kind.';
COMMENT ON COLUMN snapshots.key_column IS 'Where the keys came from; NULL where rows were numbered.';
COMMENT ON COLUMN snapshots.row_count IS 'Rows in the input, kept or not.';
COMMENT ON COLUMN snapshots.content_hash IS 'SHA-256 of the input, which names a coin list''s payload.';
COMMENT ON COLUMN snapshots.ingested_at IS 'When it was stored, in UTC.';

COMMENT ON TABLE withdrawn_snapshots IS 'One row per snapshot that was withdrawn.';
COMMENT ON COLUMN withdrawn_snapshots.snapshot_id IS 'The id that it had.';
COMMENT ON COLUMN withdrawn_snapshots.dataset IS 'Its dataset.';
COMMENT ON COLUMN withdrawn_snapshots.as_of IS 'The date that it had.';
COMMENT ON COLUMN withdrawn_snapshots.source IS 'The file''s name, or "live API".';
COMMENT ON COLUMN withdrawn_snapshots.content_hash IS 'SHA-256 of the input, which names a coin list''s payload.';
COMMENT ON COLUMN withdrawn_snapshots.withdrawn_at IS 'When it was withdrawn, in UTC.';

COMMENT ON TABLE coins IS 'One row per coin per snapshot, kept or not.';
COMMENT ON COLUMN coins.snapshot_id IS 'The snapshot.';
COMMENT ON COLUMN coins.key IS 'The coin''s Id where the source has one, else its symbol.';
COMMENT ON COLUMN coins.symbol IS 'The ticker symbol. Symbols get renamed and reused.';
COMMENT ON COLUMN coins.coin_name IS 'CoinName: a label, never a feature.';
COMMENT ON COLUMN coins.algorithm IS 'Algorithm, as spelled.';
COMMENT ON COLUMN coins.is_trading IS 'IsTrading.';
COMMENT ON COLUMN coins.proof_type IS 'ProofType, as spelled.';
COMMENT ON COLUMN coins.total_coins_mined IS 'TotalCoinsMined.';
COMMENT ON COLUMN coins.total_coin_supply IS 'TotalCoinSupply or MaxSupply; NULL if missing or no cap is known.';
COMMENT ON COLUMN coins.is_capped IS 'False where no cap is known; NULL where the supply is missing.';

COMMENT ON TABLE runs IS 'One row per snapshot and recipe, and per attempt that failed before it had a snapshot.';
COMMENT ON COLUMN runs.run_id IS 'The run.';
COMMENT ON COLUMN runs.snapshot_id IS 'Its snapshot; NULL where the input was unusable.';
COMMENT ON COLUMN runs.dataset IS 'coins, or the name given to segment.';
COMMENT ON COLUMN runs.as_of IS 'The snapshot''s date.';
COMMENT ON COLUMN runs.recipe IS 'The recipe''s name; segment for a table. With dataset it names the series.';
COMMENT ON COLUMN runs.method IS 'kmeans, ward, single, complete or average.';
COMMENT ON COLUMN runs.status IS 'published, rejected or failed.';
COMMENT ON COLUMN runs.is_current IS 'True for the newest published run of its series.';
COMMENT ON COLUMN runs.message IS 'Why it was not published, or notes on the result, one to a line.';
COMMENT ON COLUMN runs.k IS 'The number of clusters.';
COMMENT ON COLUMN runs.is_elbow_clear IS 'False where no k stands out; NULL where k was given.';
COMMENT ON COLUMN runs.row_count IS 'Rows that passed the filters.';
COMMENT ON COLUMN runs.feature_count IS 'Columns after encoding.';
COMMENT ON COLUMN runs.component_count IS 'Principal components kept.';
COMMENT ON COLUMN runs.explained_variance IS 'The share of the variance that those components hold.';
COMMENT ON COLUMN runs.totss IS 'Total sum of squares, in the components'' space.';
COMMENT ON COLUMN runs.tot_withinss IS 'Sum of squares within clusters: the inertia.';
COMMENT ON COLUMN runs.betweenss IS 'totss less tot_withinss.';
COMMENT ON COLUMN runs.silhouette IS 'Mean silhouette, from -1 to 1; sampled on large tables.';
COMMENT ON COLUMN runs.flow_run_id IS 'The Prefect flow run.';
COMMENT ON COLUMN runs.finished_at IS 'When it was stored, in UTC.';
COMMENT ON COLUMN runs.recipe_json IS 'The whole recipe.';
COMMENT ON COLUMN runs.model_json IS 'The fitted parameters: encoding, scaling, components and centres.';
COMMENT ON COLUMN runs.versions IS 'The versions of Python and of the libraries.';

COMMENT ON TABLE filter_funnel IS 'One row per run and filter.';
COMMENT ON COLUMN filter_funnel.run_id IS 'The run.';
COMMENT ON COLUMN filter_funnel.step IS 'The filter''s place in the order; 0 is the input.';
COMMENT ON COLUMN filter_funnel.rule IS 'What a row must satisfy.';
COMMENT ON COLUMN filter_funnel.remaining IS 'Rows left after it.';

COMMENT ON TABLE exclusions IS 'One row per row that a run left out.';
COMMENT ON COLUMN exclusions.run_id IS 'The run.';
COMMENT ON COLUMN exclusions.key IS 'The row.';
COMMENT ON COLUMN exclusions.rule IS 'The first rule that it broke.';
COMMENT ON COLUMN exclusions.column_name IS 'The column that broke it.';
COMMENT ON COLUMN exclusions.value IS 'The offending value, or the text that could not be read; NULL if missing.';

COMMENT ON TABLE validations IS 'One row per expectation checked.';
COMMENT ON COLUMN validations.run_id IS 'The run.';
COMMENT ON COLUMN validations.suite IS 'snapshot, filters, continuity, integrity or quality.';
COMMENT ON COLUMN validations.expectation IS 'The Great Expectations type.';
COMMENT ON COLUMN validations.column_name IS 'The column checked, if one.';
COMMENT ON COLUMN validations.description IS 'What was expected, in words.';
COMMENT ON COLUMN validations.severity IS 'blocking stops the run; warning does not.';
COMMENT ON COLUMN validations.success IS 'Whether it held.';
COMMENT ON COLUMN validations.unexpected_count IS 'Rows that broke it; 1 for a failed check of a whole table.';
COMMENT ON COLUMN validations.message IS 'What was wrong, where it failed.';

COMMENT ON TABLE components IS 'One row per principal component kept.';
COMMENT ON COLUMN components.run_id IS 'The run.';
COMMENT ON COLUMN components.component IS 'Its number, from 1.';
COMMENT ON COLUMN components.explained_variance_ratio IS 'Its share of the variance.';

COMMENT ON TABLE loadings IS 'One row per component and feature.';
COMMENT ON COLUMN loadings.run_id IS 'The run.';
COMMENT ON COLUMN loadings.component IS 'The component, from 1.';
COMMENT ON COLUMN loadings.feature IS 'An encoded column, such as proof_type=PoS.';
COMMENT ON COLUMN loadings.weight IS 'The scaled feature''s weight in the component.';

COMMENT ON TABLE elbow IS 'One row per k tried.';
COMMENT ON COLUMN elbow.run_id IS 'The run.';
COMMENT ON COLUMN elbow.k IS 'The number of clusters.';
COMMENT ON COLUMN elbow.inertia IS 'Sum of squares within clusters, on all rows.';
COMMENT ON COLUMN elbow.within_ratio IS 'inertia over totss.';
COMMENT ON COLUMN elbow.silhouette IS 'Mean silhouette; higher is better.';
COMMENT ON COLUMN elbow.calinski_harabasz IS 'Calinski-Harabasz index; higher is better.';
COMMENT ON COLUMN elbow.davies_bouldin IS 'Davies-Bouldin index; lower is better.';

COMMENT ON TABLE assignments IS 'One row per row clustered.';
COMMENT ON COLUMN assignments.run_id IS 'The run.';
COMMENT ON COLUMN assignments.key IS 'The row.';
COMMENT ON COLUMN assignments.cluster_id IS 'Its cluster.';
COMMENT ON COLUMN assignments.distance IS 'Euclidean distance to its cluster''s centre, over all components.';
COMMENT ON COLUMN assignments.runner_up_id IS 'The other cluster whose centre is nearest.';
COMMENT ON COLUMN assignments.is_outlier IS 'True where it lies unusually far out in its cluster.';
COMMENT ON COLUMN assignments.pc1 IS 'Its place on the first component.';
COMMENT ON COLUMN assignments.pc2 IS 'On the second, if there is one.';
COMMENT ON COLUMN assignments.pc3 IS 'On the third, if there is one.';
COMMENT ON COLUMN assignments.node IS 'Its leaf in merges, for a hierarchical run.';

COMMENT ON TABLE clusters IS 'One row per cluster of a run.';
COMMENT ON COLUMN clusters.run_id IS 'The run.';
COMMENT ON COLUMN clusters.cluster_id IS 'Means the same group from one run to the next in a series.';
COMMENT ON COLUMN clusters.name IS 'What sets it apart; unique within the run.';
COMMENT ON COLUMN clusters.size IS 'Its rows.';
COMMENT ON COLUMN clusters.withinss IS 'Its sum of squares.';
COMMENT ON COLUMN clusters.stability IS 'Mean Jaccard over resamples: under 0.6 is noise, from 0.85 highly stable.';
COMMENT ON COLUMN clusters.rule IS 'A SQL predicate over the series'' view that picks out its rows.';
COMMENT ON COLUMN clusters.rule_precision IS 'The share of the rule''s rows that are in the cluster.';
COMMENT ON COLUMN clusters.rule_recall IS 'The share of the cluster''s rows that the rule finds.';

COMMENT ON TABLE cluster_centers IS 'One row per cluster and component.';
COMMENT ON COLUMN cluster_centers.run_id IS 'The run.';
COMMENT ON COLUMN cluster_centers.cluster_id IS 'The cluster.';
COMMENT ON COLUMN cluster_centers.component IS 'The component, from 1.';
COMMENT ON COLUMN cluster_centers.value IS 'The centre''s place on it.';

COMMENT ON TABLE cluster_profiles IS 'One row per cluster and numeric column, or category.';
COMMENT ON COLUMN cluster_profiles.run_id IS 'The run.';
COMMENT ON COLUMN cluster_profiles.cluster_id IS 'The cluster.';
COMMENT ON COLUMN cluster_profiles.column_name IS 'The source column.';
COMMENT ON COLUMN cluster_profiles.category IS 'The category, spellings folded and rare ones as (other); NULL for a number.';
COMMENT ON COLUMN cluster_profiles.statistic IS 'What value holds: median for a number, share for a category.';
COMMENT ON COLUMN cluster_profiles.value IS 'The statistic in the cluster, in original units.';
COMMENT ON COLUMN cluster_profiles.population_value IS 'The same over all clustered rows.';
COMMENT ON COLUMN cluster_profiles.contrast IS 'How far this sets the cluster apart, from -1 (low) to 1 (high).';
COMMENT ON COLUMN cluster_profiles.low IS 'A number''s 10th percentile in the cluster.';
COMMENT ON COLUMN cluster_profiles.high IS 'A number''s 90th percentile in the cluster.';
COMMENT ON COLUMN cluster_profiles.mean IS 'A number''s mean in the cluster.';
COMMENT ON COLUMN cluster_profiles.population_mean IS 'A number''s mean over all clustered rows.';

COMMENT ON TABLE cluster_lineage IS 'One row per event between consecutive runs of a series.';
COMMENT ON COLUMN cluster_lineage.run_id IS 'The later run.';
COMMENT ON COLUMN cluster_lineage.previous_run_id IS 'The earlier run.';
COMMENT ON COLUMN cluster_lineage.event IS 'continued, split, merged, born or ended.';
COMMENT ON COLUMN cluster_lineage.from_cluster_id IS 'The cluster in the earlier run; NULL for born.';
COMMENT ON COLUMN cluster_lineage.to_cluster_id IS 'The cluster in the later run; NULL for ended.';
COMMENT ON COLUMN cluster_lineage.overlap IS 'Jaccard overlap of the two clusters'' members.';
COMMENT ON COLUMN cluster_lineage.shared_rows IS 'Rows that are in both.';

COMMENT ON TABLE cluster_moves IS 'One row per row that entered, left or changed cluster since the previous run.';
COMMENT ON COLUMN cluster_moves.run_id IS 'The later run.';
COMMENT ON COLUMN cluster_moves.previous_run_id IS 'The earlier run.';
COMMENT ON COLUMN cluster_moves.key IS 'The row: its key in the later run, or in the earlier if it left.';
COMMENT ON COLUMN cluster_moves.from_cluster_id IS 'Its earlier cluster; NULL if it entered.';
COMMENT ON COLUMN cluster_moves.to_cluster_id IS 'Its later cluster; NULL if it left.';
COMMENT ON COLUMN cluster_moves.cause IS 'entered; left; data if the earlier model would also move its new values; else model.';

COMMENT ON TABLE merges IS 'One row per step of a hierarchical run.';
COMMENT ON COLUMN merges.run_id IS 'The run.';
COMMENT ON COLUMN merges.step IS 'The step, from 1. With n rows, it makes node n + step - 1.';
COMMENT ON COLUMN merges.left_node IS 'One node joined. Nodes under n are rows: see assignments.node.';
COMMENT ON COLUMN merges.right_node IS 'The other node joined.';
COMMENT ON COLUMN merges.height IS 'The linkage distance between them.';
COMMENT ON COLUMN merges.size IS 'Rows under the new node.';
