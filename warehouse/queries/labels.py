"""Store the user's labels for clusters, and copy them to `clusters.name`, which all views read."""

from duckdb import DuckDBPyConnection

from coinclusters.core.errors import CoinclustersError
from coinclusters.report.summary import Record
from coinclusters.warehouse.queries.summary import fetch_cluster_names

_MAX_LABEL_LENGTH = 200


def set_label(connection: DuckDBPyConnection, run: Record, cluster_id: int, text: str) -> str:
    """Label a cluster in all runs of a series, and return its new name.

    Args:
        connection: The warehouse, open for writing.
        run: The current run of the series.
        cluster_id: A cluster of `run`.
        text: The label. An empty text removes the label.

    Raises:
        CoinclustersError: If `run` has no such cluster, or `text` is too long or already in use.
    """
    text = " ".join(text.split())
    names = fetch_cluster_names(connection, run["run_id"])
    if cluster_id not in names:
        known = "; ".join(f"{other_id} ({name})" for other_id, name in names.items())
        raise CoinclustersError(f"The current run has no cluster {cluster_id}. It has: {known}.")
    if len(text) > _MAX_LABEL_LENGTH:
        raise CoinclustersError(f"A label may have {_MAX_LABEL_LENGTH} characters. Shorten it.")
    for other_id, name in names.items():
        if other_id != cluster_id and name.casefold() == text.casefold():
            raise CoinclustersError(f"Cluster {other_id} is called {name} already. Choose another.")
    key = [run["dataset"], run["recipe"], cluster_id]
    connection.execute(
        "DELETE FROM cluster_labels WHERE dataset = ? AND recipe = ? AND cluster_id = ?", key
    )
    if text:
        connection.execute("INSERT INTO cluster_labels VALUES (?, ?, ?, ?)", [*key, text])
    _update_cluster_names(connection)
    return fetch_cluster_names(connection, run["run_id"])[cluster_id]


def apply_labels(connection: DuckDBPyConnection) -> None:
    """Apply the stored labels to new runs, and delete the labels of series that no longer exist.

    Call this after writing or deleting runs. The label of a cluster that has ended can stay,
    because a series never reuses an id.
    """
    if not connection.execute("FROM cluster_labels LIMIT 1").fetchall():
        return
    connection.execute(
        """
        DELETE FROM cluster_labels WHERE (dataset, recipe) NOT IN (
            SELECT (dataset, recipe) FROM runs WHERE status = 'published'
        )
        """
    )
    _update_cluster_names(connection)


def _update_cluster_names(connection: DuckDBPyConnection) -> None:
    """Name each cluster by its label or derived name. A duplicate in a run gets its id appended."""
    connection.execute(
        """
        UPDATE clusters
        SET name = expected.name, derived_name = nullif(expected.derived, expected.name)
        FROM (
            SELECT run_id, cluster_id, derived, CASE
                WHEN row_number() OVER (
                    PARTITION BY run_id, coalesce(label, derived) ORDER BY label IS NULL, cluster_id
                ) = 1 THEN coalesce(label, derived)
                ELSE coalesce(label, derived) || ' (cluster ' || cluster_id || ')'
            END AS name
            FROM (SELECT run_id, cluster_id, coalesce(derived_name, name) AS derived FROM clusters)
            JOIN runs USING (run_id)
            LEFT JOIN cluster_labels USING (dataset, recipe, cluster_id)
        ) AS expected
        WHERE clusters.run_id = expected.run_id AND clusters.cluster_id = expected.cluster_id
            AND clusters.name <> expected.name
        """
    )
