ALTER TABLE clusters ADD COLUMN sentence VARCHAR;
ALTER TABLE clusters ADD COLUMN typical_keys VARCHAR[];
ALTER TABLE clusters ADD COLUMN derived_name VARCHAR;

COMMENT ON COLUMN clusters.name IS 'Your label for it, or else what sets it apart; unique within the run.';
COMMENT ON COLUMN clusters.sentence IS 'What sets it apart, with figures; NULL in runs stored by 0.1.0.';
COMMENT ON COLUMN clusters.typical_keys IS 'The keys of its most typical rows; NULL in runs stored by 0.1.0.';
COMMENT ON COLUMN clusters.derived_name IS 'The name that a label has replaced; NULL where none has.';

CREATE TABLE cluster_labels (
    dataset VARCHAR NOT NULL,
    recipe VARCHAR NOT NULL,
    cluster_id INTEGER NOT NULL,
    label VARCHAR NOT NULL
);

COMMENT ON TABLE cluster_labels IS 'One row per cluster that you have named with the label command.';
COMMENT ON COLUMN cluster_labels.dataset IS 'The dataset.';
COMMENT ON COLUMN cluster_labels.recipe IS 'The recipe. With dataset it names the series.';
COMMENT ON COLUMN cluster_labels.cluster_id IS 'The cluster, in every run of the series that has this id.';
COMMENT ON COLUMN cluster_labels.label IS 'Your name for it, which clusters.name shows.';

ALTER TABLE cluster_profiles ADD COLUMN unknown_share DOUBLE;

COMMENT ON COLUMN cluster_profiles.unknown_share IS 'For a number, the share of the cluster without a value, which the other figures leave out.';
