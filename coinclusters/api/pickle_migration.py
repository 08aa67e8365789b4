"""Load a `Result` that version 0.2.0 pickled.

Such a pickle refers to the internal classes of 0.2.0. Each is loaded as an inert `_Record`, and the
records are converted to version 1 of `ResultState`, with the tables that 0.2.0 stored for a run.
Both formats are frozen, so the conversion uses none of the current internal classes or constants.
"""

import json
import pickle
import zipfile
from collections.abc import Callable
from compression import bz2, gzip, lzma, zlib, zstd
from datetime import UTC, date, datetime
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from coinclusters.api.result import Result, ResultState
from coinclusters.core.errors import CoinclustersError

#: The modules and packages of 0.2.0 whose classes a `Result` contains.
_RECORD_MODULES = (
    "coinclusters.choosing",
    "coinclusters.clustering",
    "coinclusters.describe",
    "coinclusters.features",
    "coinclusters.model",
    "coinclusters.recipes",
    "coinclusters.sources",
    "coinclusters.step_results",
    "coinclusters.tracking",
)
_MIGRATIONS = (
    "001_first_tables.sql",
    "002_comments.sql",
    "003_candidates.sql",
    "004_cluster_words.sql",
    "005_market.sql",
    "006_series.sql",
    "007_shared_rows.sql",
)
#: The compressions that pandas and joblib apply, by magic number. No pickle starts with one.
_DECOMPRESSORS: dict[bytes, Callable[[bytes], bytes]] = {
    b"\x1f\x8b": gzip.decompress,
    b"BZh": bz2.decompress,
    b"\xfd7zXZ": lzma.decompress,
    b"\x28\xb5\x2f\xfd": zstd.decompress,
    b"\x78": zlib.decompress,
}
_ZIP_MAGIC_NUMBER = b"PK\x03\x04"


def migrate_pickle(path: str | Path) -> Result | Any:
    """Load a file with a `Result` that version 0.2.0 pickled, and return it as a current `Result`.

    The file is not modified: pickle the result again to keep it. Loading a pickle can run code, so
    pass only files that you trust.

    Args:
        path: A file from `pickle.dump`, `pandas.to_pickle` or `joblib.dump`. It may be compressed,
            and it may be a pickle of the current version.

    Returns:
        The `Result`. If the file holds a list, dict or other object with results in it, that
        object, with each result converted.

    Raises:
        CoinclustersError: If the file cannot be read or unpickled, or contains no `Result`.
    """
    try:
        content = Path(path).expanduser().read_bytes()
    except OSError as error:
        raise CoinclustersError(f"{path} cannot be read: {error.strerror}.") from None
    try:
        unpickler = _create_unpickler(_decompress(content), str(path))
        loaded = unpickler.load()
    except CoinclustersError:
        raise
    except Exception as error:  # Unpickling other data can raise any exception.
        raise CoinclustersError(
            f"{path} is not a pickled Result, or it is damaged ({type(error).__name__}: {error})."
        ) from error
    if not unpickler.has_result:
        raise CoinclustersError(
            f"{path} is a pickle of a {type(loaded).__name__}, and contains no Result of `fit`."
        )
    return loaded


class _Record(dict[str, Any]):
    """The attributes of a dataclass or pydantic model of 0.2.0. A named tuple loads as empty."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        is_pydantic = "__pydantic_fields_set__" in state
        self.update(state["__dict__"] if is_pydantic else state)


class _OldResult:
    """A `Result` of 0.2.0. It converts itself in place, whatever container refers to it."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        result: Any = self
        result.__class__ = Result
        result.__setstate__(_convert_state(state["_run"], state["_table"], state["_index"]))


class _MigratingUnpicklerMixin:
    """Substitutes the classes of 0.2.0, and records whether the pickle has any `Result`."""

    has_result = False

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("coinclusters.notebook.result", "Result"):
            self.has_result = True
            return _OldResult
        if (module, name) == ("coinclusters.errors", "CoinclustersError"):
            return CoinclustersError
        if module.startswith(_RECORD_MODULES):
            return _Record
        resolved = super().find_class(module, name)  # type: ignore[misc]
        self.has_result |= resolved is Result
        return resolved


def _create_unpickler(content: bytes, file_name: str) -> Any:
    if b"joblib.numpy_pickle" not in content:

        class Unpickler(_MigratingUnpicklerMixin, pickle.Unpickler):
            pass

        return Unpickler(BytesIO(content))

    # joblib writes arrays between the opcodes, so only its own unpickler can read them.
    try:
        from joblib.numpy_pickle import NumpyUnpickler
    except ImportError:
        raise CoinclustersError(f"{file_name} was written by joblib. Install joblib.") from None

    class JoblibUnpickler(_MigratingUnpicklerMixin, NumpyUnpickler):
        pass

    return JoblibUnpickler(file_name, BytesIO(content), ensure_native_byte_order=True)


def _decompress(content: bytes) -> bytes:
    if content.startswith(_ZIP_MAGIC_NUMBER):
        with zipfile.ZipFile(BytesIO(content)) as archive:
            return archive.read(archive.namelist()[0])
    for magic_number, decompress in _DECOMPRESSORS.items():
        if content.startswith(magic_number):
            return decompress(content)
    return content


def _convert_state(run: _Record, table: _Record, index: pd.Index) -> ResultState:
    """Convert the attributes of a `Result` of 0.2.0. They have no date, so the run gets today's."""
    rows, run_tables = table["rows"], _build_run_tables(run)
    labels = run_tables["assignments"]["cluster_id"].astype("Int64")
    positions = np.arange(len(rows)) if table["places"] is None else table["places"]

    now = datetime.now(UTC).replace(tzinfo=None)
    identity = {"snapshot_id": 1, "dataset": "frame", "as_of": now.date()}
    snapshot_row = identity | {
        "is_dated": True,
        "source": "the frame",
        "source_kind": table["kind"],
        "key_column": table["key_column"],
        "row_count": len(rows),
        "content_hash": "",
        "ingested_at": now,
    }
    run_row = identity | _build_run_row(run) | {"run_id": 1, "finished_at": now}
    frames = {
        "segments.snapshot_1": rows,
        "main.snapshots": pd.DataFrame([snapshot_row]),
        "main.runs": pd.DataFrame([run_row]),
        **{f"main.{name}": frame.assign(run_id=1) for name, frame in run_tables.items()},
    }
    tables = {
        name: pa.Table.from_pandas(frame, preserve_index=False)
        for name, frame in frames.items()
        if len(frame)
    }
    return {
        "version": 1,
        "labels": labels.reindex(positions).set_axis(index),
        "warehouse": {"migrations": list(_MIGRATIONS), "tables": tables},
    }


def _build_run_row(run: _Record) -> dict[str, Any]:
    model = run["tracking"]["model"]
    model["encoder"].pop("owners", None)  # A cached property, which is not a field.
    choice, partition = run["clustering"]["choice"], run["clustering"]["partition"]
    inertia = partition["withinss"].sum()
    return {
        "recipe": run["recipe"]["name"],
        "method": model["recipe"]["method"],
        "status": "published",
        "is_current": True,
        "message": "\n".join(run["notes"]) or None,
        "k": len(model["cluster_ids"]),
        "is_elbow_clear": choice["is_clear"] if choice else None,
        "row_count": len(run["selection"]["kept"]),
        "feature_count": len(_list_feature_names(model["encoder"])),
        "component_count": len(model["projection"]["weights"]),
        "explained_variance": sum(model["projection"]["variance_ratios"]),
        "totss": partition["totss"],
        "tot_withinss": inertia,
        "betweenss": max(partition["totss"] - inertia, 0),
        "silhouette": partition["silhouette"],
        "recipe_json": json.dumps(run["recipe"], default=_convert_to_json),
        "model_json": json.dumps(model, default=_convert_to_json),
        "versions": json.dumps({"coinclusters": "0.2.0"}),
    }


def _build_run_tables(run: _Record) -> dict[str, pd.DataFrame]:
    """Return the run's rows of each table that has a `run_id`, without that column."""
    model, clustering = run["tracking"]["model"], run["clustering"]
    projection, partition = model["projection"], clustering["partition"]
    ids, profiles = np.array(model["cluster_ids"]), run["description"]["profiles"]
    features = _list_feature_names(model["encoder"])
    components = np.arange(len(projection["weights"])) + 1
    tables = {
        "validations": pd.DataFrame(run["findings"]),
        "filter_funnel": run["selection"]["funnel"],
        "exclusions": run["selection"]["exclusions"],
        "components": pd.DataFrame(
            {"component": components, "explained_variance_ratio": projection["variance_ratios"]}
        ),
        "loadings": pd.DataFrame(
            {
                "component": components.repeat(len(features)),
                "feature": features * len(components),
                "weight": np.ravel(projection["weights"]),
            }
        ),
        "elbow": run["space"]["sweep"]["curve"],
        "candidates": pd.DataFrame(clustering["candidates"]),
        "clusters": run["description"]["clusters"].assign(
            cluster_id=ids,
            size=partition["sizes"],
            withinss=partition["withinss"],
            stability=clustering["stability"],
        ),
        "cluster_centers": pd.DataFrame(
            {
                "cluster_id": ids.repeat(len(components)),
                "component": np.tile(components, len(ids)),
                "value": partition["centers"].ravel(),
            }
        ),
        "cluster_profiles": profiles.drop(columns="label").assign(
            cluster_id=ids[profiles["label"].to_numpy(int)]
        ),
        "assignments": _build_assignments(run, ids),
    }
    if partition["tree"]:
        columns = ["left_node", "right_node", "height", "size"]
        merges = pd.DataFrame(partition["tree"]["linkage"], columns=columns)
        tables["merges"] = merges.assign(step=merges.index + 1)
    return tables


def _build_assignments(run: _Record, cluster_ids: np.ndarray) -> pd.DataFrame:
    """Return the rows of `assignments`, indexed and sorted by their position in the table."""
    partition = run["clustering"]["partition"]
    assignments = run["selection"]["kept"][["key"]].assign(
        cluster_id=cluster_ids[partition["labels"]],
        distance=partition["distance"],
        is_outlier=partition["is_outlier"],
    )
    for name, coordinates in zip(("pc1", "pc2", "pc3"), run["space"]["points"].T, strict=False):
        assignments[name] = coordinates
    if len(cluster_ids) > 1:
        assignments["runner_up_id"] = cluster_ids[partition["runner_up"]]
    if partition["tree"]:
        assignments["node"] = partition["tree"]["nodes"]
    return assignments.sort_index()


def _list_feature_names(encoder: _Record) -> list[str]:
    """Return the names of the encoded columns, which 0.2.0 computed in properties."""
    names = []
    for code in encoder["codes"]:
        feature = code["feature"]
        column = feature["column"]
        if feature["kind"] == "number":
            names.append(f"log10({column})" if feature["log"] else column)
            if feature["keep_missing"]:
                names.append(f"{column}=unknown")
        elif "is_ordered" in code:
            names.append(column)
        else:
            names += [f"{column}={label}" for label in code["labels"].values()]
            if code["has_other"]:
                names.append(f"{column}=(other)")
    return names


def _convert_to_json(value: date | np.generic) -> Any:
    return value.isoformat() if isinstance(value, date) else value.item()
