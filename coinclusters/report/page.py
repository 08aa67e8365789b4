"""Render a run as HTML: the self-contained report, and the preview that a notebook shows."""

import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, FileSystemBytecodeCache, PackageLoader, StrictUndefined
from markupsafe import Markup

from coinclusters.core.formatting import format_amount, format_count, format_share
from coinclusters.report.content import ReportContent
from coinclusters.report.figures import count_branches, draw_figures
from coinclusters.report.palette import ClusterStyle, ClusterStyles, assign_styles
from coinclusters.report.profiles import build_profile_table
from coinclusters.report.sentences import explain_exclusion, explain_move
from coinclusters.report.summary import (
    Record,
    RunSummary,
    format_cluster_description,
    format_cluster_title,
)

#: Most mail servers accept an attachment of this size.
MAX_PAGE_BYTES = 9_500_000
#: From this number of clusters on, their cards and the legend are compact.
_MIN_COMPACT_K = 13
#: The files in scripts/, in the order in which they run.
_SCRIPTS = ("common", "matching", "search", "similar", "details", "table", "scatter", "plots")

#: JavaScript rounds larger integers.
_MAX_EXACT_INTEGER = 2**53
_NUMERIC_FIELDS = ("distance", "pc1", "pc2", "pc3", "other_pc1", "other_pc2")

_PACKAGE = "coinclusters.report"

_PREVIEW_WIDTH, _PREVIEW_HEIGHT, _PREVIEW_MARGIN = 440, 330, 28
#: Multiples of this number spread evenly modulo 1, which gives a jitter that needs no seed.
_INVERSE_GOLDEN_RATIO = 0.618034
#: Each marker as an SVG path, relative to its centre.
_MARKER_PATHS = {
    "circle": "m-2 0a2 2 0 104 0 2 2 0 10-4 0",
    "square": "m-2-2h4v4h-4z",
    "diamond": "m0-3l3 3-3 3-3-3z",
    "cross": "m-3 0h6m-3-3v6",
    "x": "m-2-2l4 4m0-4l-4 4",
}


@dataclass(frozen=True)
class _PreviewLayer:
    """A cluster on the map: the SVG `path` of all its markers, and the position of its label."""

    cluster_id: int
    style: ClusterStyle
    path: str
    is_filled: bool
    label_x: int
    label_y: int


def render_report(content: ReportContent, *, is_cached: bool = False) -> str:
    """Return the HTML of the report.

    If the page would exceed `MAX_PAGE_BYTES`, it holds a sample of the rows, and states that.

    Args:
        content: The run to report on.
        is_cached: Whether Jinja keeps the compiled templates in a private temporary directory.
            Compiling takes a quarter of the time of a small report. No data is cached.
    """
    styles = assign_styles(content.history.lifespans)
    while True:
        data_json = _embed_json(_build_page_data(content, styles))
        page = _render_html(content, styles, data_json, is_cached=is_cached)
        excess_bytes = len(page.encode()) - MAX_PAGE_BYTES
        if excess_bytes <= 0:
            return page
        fitting_fraction = 1 - excess_bytes / len(data_json.encode())
        rows = content.rows.subsample(max(0.95 * fitting_fraction, 0.05))
        if len(rows) in (0, len(content.rows)):
            return page
        content = replace(content, rows=rows)


def render_preview(summary: RunSummary, points: list[Record]) -> str:
    """Return the summary and a static SVG map, as HTML that needs no script, CSS or network.

    Args:
        summary: The summary of the run.
        points: The `cluster_id`, `pc1` and `pc2` of each row to draw. If `pc2` is None, each
            cluster is drawn as a horizontal strip.
    """
    styles = assign_styles({cluster.cluster_id: (1, 1) for cluster in summary.clusters})
    has_pc2 = points[0]["pc2"] is not None
    # In SVG, y grows downwards.
    y_values = [
        -point["pc2"] if has_pc2 else point["cluster_id"] + index * _INVERSE_GOLDEN_RATIO % 1 * 0.6
        for index, point in enumerate(points)
    ]
    x_pixels = _scale_to_pixels([point["pc1"] for point in points], _PREVIEW_WIDTH)
    y_pixels = _scale_to_pixels(y_values, _PREVIEW_HEIGHT)
    positions: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for point, x, y in zip(points, x_pixels, y_pixels, strict=True):
        positions[point["cluster_id"]].append((x, y))
    # Large clusters are drawn first, so that they do not cover small ones.
    layers = [
        _draw_preview_layer(cluster_id, styles[cluster_id], positions[cluster_id])
        for cluster_id in sorted(positions, key=lambda cluster_id: -len(positions[cluster_id]))
    ]
    return _render_template(
        "preview.html",
        summary=summary,
        styles=styles,
        titles=[format_cluster_title(cluster, summary.noun) for cluster in summary.clusters],
        descriptions=[format_cluster_description(cluster) for cluster in summary.clusters],
        layers=layers,
        width=_PREVIEW_WIDTH,
        height=_PREVIEW_HEIGHT,
        has_pc2=has_pc2,
        point_count=len(points),
        row_count=sum(cluster.size for cluster in summary.clusters),
    )


def _render_template(name: str, *, is_cached: bool = False, **context: Any) -> str:
    """Render a file of templates/. All values of `context` but `Markup` are escaped."""
    return _create_environment(is_cached=is_cached).get_template(name).render(context)


def _build_page_data(content: ReportContent, styles: ClusterStyles) -> Record:
    """Return the rows, columns, clusters and moves of `content` in a compact form.

    A row is identified by its index in the lists of `rows`, and a cluster id of 0 means no cluster.
    Reasons repeat, so a row or a move holds an index into `reasons`, where 0 means no reason.
    """
    fields, dataset = content.rows.fields, content.dataset
    reason_indices = {"": 0}

    def intern_reason(reason: str) -> int:
        return reason_indices.setdefault(reason, len(reason_indices))

    def intern_exclusion(rule: str, column: str, value: str | None) -> int:
        return intern_reason(explain_exclusion(rule, column, value, dataset.field_names))

    rows = {
        name: fields[name]
        for name in _NUMERIC_FIELDS
        if any(value is not None for value in fields[name])
    } | {
        "key": fields["key"],
        "label": None if fields["label"] == fields["key"] else fields["label"],
        "cluster": [cluster_id or 0 for cluster_id in fields["cluster_id"]],
        "is_outlier": [1 if is_outlier else 0 for is_outlier in fields["is_outlier"]],
        "reason": [
            intern_exclusion(*exclusion) if exclusion else 0 for exclusion in fields["exclusion"]
        ],
    }
    moves = {
        index: [
            [str(day), from_id or 0, to_id or 0, intern_reason(explain_move(cause, reason, rule))]
            for day, from_id, to_id, cause, reason, rule in row_moves
        ]
        for index, row_moves in enumerate(fields["moves"])
        if row_moves
    }
    tracked_since = content.history.tracked_since
    return {
        "noun": dataset.noun,
        "as_of": str(content.run["as_of"]),
        "tracked_since": str(tracked_since) if tracked_since else None,
        "is_sampled": content.is_sampled,
        "has_more_components": len(content.components) > 3,
        "key_title": content.snapshot["key_column"] or "row",
        "clusters": _build_clusters(content, styles),
        "rows": rows,
        "columns": [_build_column(content, name) for name in content.rows.columns],
        "moves": moves,
        "reasons": list(reason_indices),
        "peers": _build_peers(content),
    }


def _read_asset(path: str) -> str:
    return (files(_PACKAGE) / path).read_text(encoding="utf-8")


def _render_html(
    content: ReportContent, styles: ClusterStyles, data_json: Markup, *, is_cached: bool
) -> str:
    from plotly.offline import get_plotlyjs  # It is slow to import, and the preview needs none.

    figures, k = draw_figures(content, styles), content.run["k"]
    feature_columns = {feature["column"] for feature in content.features}
    # If two columns are all the features, they make a clearer map than their components.
    has_all_features_on_axes = feature_columns <= set(content.rows.axis_columns)
    is_feature_map = "features" in figures and (has_all_features_on_axes or content.prices)
    scripts = [_read_asset(f"scripts/{name}.js") for name in _SCRIPTS]
    return _render_template(
        "page.html",
        is_cached=is_cached,
        **vars(content),
        noun=content.dataset.noun,
        changes=content.summary.changes,
        total_row_count=content.total_row_count,
        is_sampled=content.is_sampled,
        is_compact=k >= _MIN_COMPACT_K,
        styles=styles,
        figures=figures,
        map_name="features" if is_feature_map else "pca_2d",
        index_by_key=content.rows.index_by_key,
        profile_table=build_profile_table(content.profiles, feature_columns, k),
        branch_count=count_branches(content.tree, k) if content.tree else 0,
        data_json=data_json,
        figures_json=_embed_json(figures),
        css=_read_asset("templates/page.css") + _read_asset("templates/media.css"),
        scripts=[get_plotlyjs(), "\n".join(scripts)],
    )


def _embed_json(value: object) -> Markup:
    """Return `value` as JSON with `<` escaped, so that it cannot close its script element."""
    text = json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    return Markup(text.replace("<", "\\u003c"))


def _build_clusters(content: ReportContent, styles: ClusterStyles) -> dict[int, Record]:
    medians: dict[int, dict[str, str]] = defaultdict(dict)
    for profile in content.profiles:
        name, value = profile["column_name"], profile["value"]
        if profile["statistic"] == "median" and value is not None and name in content.rows.columns:
            formatter = format_share if name in content.dataset.share_columns else format_amount
            medians[profile["cluster_id"]][name] = formatter(value)
    return {
        cluster.cluster_id: {
            "name": cluster.name,
            "sentence": cluster.sentence,
            "colour": styles[cluster.cluster_id].colour,
            "symbol": styles[cluster.cluster_id].symbol,
            "medians": medians[cluster.cluster_id],
        }
        for cluster in content.summary.clusters
    }


def _build_column(content: ReportContent, name: str) -> Record:
    values = content.rows.columns[name]
    value_type = next((type(value) for value in values if value is not None), str)
    if value_type is int and max(abs(value or 0) for value in values) > _MAX_EXACT_INTEGER:
        value_type, values = str, [None if value is None else str(value) for value in values]
    return {
        "title": name,
        "kind": "text" if value_type is str else "number",
        "values": values,
        "is_name": name in content.dataset.alias_columns,
        "is_share": name in content.dataset.share_columns,
        "is_feature": any(feature["column"] == name for feature in content.features),
    }


def _build_peers(content: ReportContent) -> dict[int, list[tuple[int, float]]] | None:
    """Return the (row index, correlation) of each row's peers, or None without prices."""
    if content.prices is None:
        return None
    indices = content.rows.index_by_key
    peers = defaultdict(list)
    for pair in content.prices.peers:
        if pair["key"] in indices and pair["peer_key"] in indices:
            peers[indices[pair["key"]]].append((indices[pair["peer_key"]], pair["correlation"]))
    return peers


@cache
def _create_environment(*, is_cached: bool) -> Environment:
    environment = Environment(
        loader=PackageLoader(_PACKAGE),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    if is_cached:
        with suppress(RuntimeError, OSError):  # Jinja found no safe temporary directory.
            environment.bytecode_cache = FileSystemBytecodeCache()
    environment.filters.update(
        format_amount=format_amount,
        format_share=format_share,
        format_count=format_count,
        format_integer="{:,}".format,
        format_percent="{:.2%}".format,
        zip=zip,
    )
    return environment


def _scale_to_pixels(values: list[float], length: int) -> list[int]:
    low, span = min(values), max(values) - min(values)
    fractions = [(value - low) / span if span else 0.5 for value in values]
    return [
        round(_PREVIEW_MARGIN + fraction * (length - 2 * _PREVIEW_MARGIN)) for fraction in fractions
    ]


def _draw_preview_layer(
    cluster_id: int, style: ClusterStyle, positions: list[tuple[int, int]]
) -> _PreviewLayer:
    marker_path = _MARKER_PATHS[style.symbol.removesuffix("-open")]
    path = "".join(f"M{x} {y}{marker_path}" for x, y in dict.fromkeys(positions))
    # The label goes on a central member, because the centroid of a ring lies outside it.
    central = sorted(positions)[len(positions) * 2 // 5 : len(positions) * 3 // 5 + 1]
    x, y = sorted(central, key=lambda position: position[1])[len(central) // 2]
    return _PreviewLayer(cluster_id, style, path, not style.symbol.endswith("-open"), x, y - 6)
