"""The figures of the report, as the JSON-compatible data that plotly.js draws.

The page embeds each row only once, so the scatter plots have no traces. Instead, their `points`
name the source of `x`, `y` and `z`: a field by its name, or an input column by its index.
scripts/scatter.js builds the traces in the browser.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from html import escape
from itertools import accumulate, pairwise
from math import log10
from typing import Any

from coinclusters.core.formatting import format_count, format_share
from coinclusters.report.content import LinkageTree, ReportContent
from coinclusters.report.palette import ClusterStyles
from coinclusters.report.summary import Record

#: A plotly.js figure: its traces as `data`, and its `layout`.
type Figure = dict[str, Any]

_TEXT_COLOUR = "#27303b"
_MUTED_COLOUR = "#8a94a1"
_GRID_COLOUR = "#e9ecf0"

#: The coordinate of each row on one axis, or None where the row has none.
type AxisValues = list[float | None]

#: Another pair of components replaces the first two only if its accuracy is higher by this much.
_MIN_ACCURACY_GAIN = 0.05
_MAX_SCORED_ROWS = 500
#: A log axis initially hides values that are this many powers of ten beyond the central 98%.
_OUTLIER_DECADES = 6
#: An axis is logarithmic if the median is less than this fraction of the maximum.
_MIN_LINEAR_MEDIAN_RATIO = 0.05

_MAX_MARKERS_PER_LINE = 8

_SANKEY_BAR_WIDTH = 0.16
#: Between two runs, only this many of the largest transitions are drawn.
_MAX_RIBBONS = 120
#: The (x, y) points of an S-shaped curve from (0, 0) to (1, 1).
_SMOOTHSTEP = [(step / 12, 3 * (step / 12) ** 2 - 2 * (step / 12) ** 3) for step in range(13)]

_DEFAULT_BRANCH_COUNT = 25
#: Plotly interrupts a line at this point.
_LINE_BREAK = (None, None)


def draw_figures(content: ReportContent, styles: ClusterStyles) -> dict[str, Figure]:
    """Return the figures that apply to the run, by the name in their `data-figure` attribute."""
    elbow, k = content.elbow, content.run["k"]
    figures = {
        "pca_2d": _draw_pca_2d(content),
        "pca_3d": _draw_pca_3d(content),
        "features": _draw_features(content),
        "prices": _draw_price_paths(content, styles),
        "inertia": _draw_criterion(elbow, "within_ratio", k, "spread left within clusters"),
        "silhouette": _draw_criterion(elbow, "silhouette", k),
        "calinski_harabasz": _draw_criterion(elbow, "calinski_harabasz", k),
        "davies_bouldin": _draw_criterion(elbow, "davies_bouldin", k),
        "variance": _draw_variance(content.components),
        "sankey": _draw_sankey(content, styles),
        "dendrogram": _draw_dendrogram(content, styles),
        "comparison": _draw_comparison(content),
    }
    return {name: figure for name, figure in figures.items() if figure}


def select_components(fields: Mapping[str, list[Any]]) -> tuple[int, int]:
    """Return the numbers of the two components, of the first three, that best separate clusters.

    A pair is scored by the accuracy of a nearest-centroid classifier on a sample of the rows.

    Args:
        fields: The `cluster_id` and `pc1` to `pc3` of each row.
    """
    cluster_ids = fields["cluster_id"]
    indices = [index for index, cluster_id in enumerate(cluster_ids) if cluster_id]
    indices = indices[:: len(indices) // _MAX_SCORED_ROWS + 1]

    def score_pair(pair: tuple[int, int]) -> float:
        x, y = (fields[f"pc{number}"] for number in pair)
        members = defaultdict(list)
        for index in indices:
            members[cluster_ids[index]].append(complex(x[index], y[index]))
        means = {cluster_id: sum(points) / len(points) for cluster_id, points in members.items()}
        correct_count = sum(
            abs(point - means[cluster_id]) <= min(abs(point - mean) for mean in means.values())
            for cluster_id, points in members.items()
            for point in points
        )
        accuracy = correct_count / len(indices)
        return accuracy + _MIN_ACCURACY_GAIN if pair == (1, 2) else accuracy

    return max([(1, 2), (1, 3), (2, 3)], key=score_pair)


def count_transitions(run: Record) -> Counter[tuple[int, int]]:
    """Count the rows that `run` shares with the previous run, by (previous id, current id).

    `run` is one of `SeriesHistory.runs`.
    """
    counts: Counter[tuple[int, int]] = Counter()
    if run["is_linked"]:
        for cluster in run["clusters"]:
            counts[cluster["cluster_id"], cluster["cluster_id"]] = cluster["size"]
    for move in run["moves"]:
        from_id, to_id = move["from_cluster_id"], move["to_cluster_id"]
        if to_id is not None:
            counts[to_id, to_id] -= move["row_count"]
            if from_id is not None:
                counts[from_id, to_id] += move["row_count"]
    return +counts  # Keeps only the positive counts.


def count_branches(tree: LinkageTree, k: int) -> int:
    """Return the number of branches that the dendrogram of `tree` shows: at least `k`."""
    return min(tree.leaf_count, max(_DEFAULT_BRANCH_COUNT, k))


def _draw_pca_2d(content: ReportContent) -> Figure:
    """Return the rows on the two components that `select_components` picks, or on the only one."""
    titles = _format_component_titles(content)
    if len(titles) == 1:
        return _make_strip_plot(content, {"x": "pc1"}, _make_axis(titles[0]))
    x, y = select_components(content.rows.fields) if len(titles) == 3 else (1, 2)
    points = {"x": f"pc{x}", "y": f"pc{y}"}
    return _make_scatter_plot(points, _make_axis(titles[x - 1]), _make_axis(titles[y - 1]))


def _draw_pca_3d(content: ReportContent) -> Figure | None:
    """Return the rows on the first three components, or None if the run has fewer."""
    titles = _format_component_titles(content)
    if len(titles) < 3:
        return None
    axis_style = {"gridcolor": "#d5dae1", "zeroline": False, "nticks": 5}
    axes: Record = {
        f"{axis}axis": axis_style | {"title": {"text": title}}
        for axis, title in zip("xyz", titles, strict=True)
    }
    camera = {"eye": {"x": 1.45, "y": 1.45, "z": 0.8}, "center": {"x": 0, "y": 0, "z": -0.15}}
    figure = _make_figure(
        [],
        scene=axes | {"aspectmode": "cube", "camera": camera, "dragmode": "turntable"},
        margin=dict.fromkeys("lrtb", 0),
    )
    return figure | {"points": {"x": "pc1", "y": "pc2", "z": "pc3"}}


def _draw_comparison(content: ReportContent) -> Figure | None:
    """Return the rows on the first two components of the compared recipe, or None without one."""
    if content.comparison is None:
        return None
    xaxis = _make_axis("component 1")
    if content.comparison.run["component_count"] == 1:
        return _make_strip_plot(content, {"x": "other_pc1"}, xaxis)
    return _make_scatter_plot(
        {"x": "other_pc1", "y": "other_pc2"}, xaxis, _make_axis("component 2")
    )


def _draw_features(content: ReportContent) -> Figure | None:
    """Return the rows on their `axis_columns` in original units, or None if there are none."""
    names, columns = content.rows.axis_columns, content.rows.columns
    if not names:
        return None
    points: Record = {}
    for axis, name in zip("xy", names, strict=False):
        number_format = ".1%" if name in content.dataset.share_columns else ",.6~r"
        points[axis] = list(columns).index(name)
        points[f"{axis}_hover"] = f"<br>{_escape_for_plot(name)}: %{{{axis}:{number_format}}}"
    x = _mask_values(columns[names[0]], content.rows.fields["cluster_id"])
    xaxis = _make_column_axis(content, names[0], x)
    if len(names) == 1:
        figure = _make_strip_plot(content, points, xaxis)
        _annotate_hidden_outliers(figure["layout"], x, [None] * len(x))
        return figure

    # A row that the x axis cannot show must not affect the range of the y axis.
    has_x = [value is not None and (value > 0 or xaxis["type"] != "log") for value in x]
    y = _mask_values(columns[names[1]], has_x)
    figure = _make_scatter_plot(points, xaxis, _make_column_axis(content, names[1], y))
    is_capped = content.dataset.capped_amount is not None
    figure["layout"]["shapes"] = _draw_diagonal(x, y) if is_capped else []
    if any(is_shown and value is None for is_shown, value in zip(has_x, y, strict=True)):
        _add_missing_band(figure["layout"], "no cap<br>known" if is_capped else "none")
    _annotate_hidden_outliers(figure["layout"], x, y)
    return figure


def _draw_criterion(
    elbow: list[Record], column: str, selected_k: int, percent_title: str = ""
) -> Figure | None:
    """Return a chart of one criterion against k, or None if the criterion has no values.

    Args:
        elbow: The run's rows of `elbow`.
        column: The column that holds the criterion.
        selected_k: The k to mark.
        percent_title: For a criterion that is a fraction, the title of its y axis. That axis then
            shows percentages, and the mark has a label.
    """
    values = {row["k"]: row[column] for row in elbow if row[column] is not None}
    if not values:
        return None
    curve = {
        "x": list(values),
        "y": list(values.values()),
        "mode": "lines+markers",
        "line": {"color": _MUTED_COLOUR},
        "cliponaxis": False,
        "marker": {
            "color": [_TEXT_COLOUR if k == selected_k else _MUTED_COLOUR for k in values],
            "size": [12 if k == selected_k else 6 for k in values],
            "opacity": 1,
        },
        "hovertemplate": "k = %{x}: %{y:,.4~r}<extra></extra>",
    }
    mark = {"type": "line", "x0": selected_k, "x1": selected_k, "yref": "paper", "y0": 0, "y1": 1}
    yaxis, annotations = _make_axis(), []
    if percent_title:
        yaxis = _make_axis(percent_title, rangemode="tozero", tickformat=".0%")
        position = {"x": selected_k, "y": 1, "yref": "paper", "xanchor": "left", "xshift": 4}
        annotations = [position | {"text": f"k = {selected_k}", "showarrow": False}]
    return _make_figure(
        [curve],
        xaxis=_make_integer_axis("number of clusters", max(values)),
        yaxis=yaxis,
        shapes=[mark | _make_dotted_style(_TEXT_COLOUR)],
        annotations=annotations,
    )


def _draw_variance(components: list[Record]) -> Figure:
    """Return a chart of the explained variance of `components`, as bars and a running total."""
    numbers = [row["component"] for row in components]
    ratios = [row["explained_variance_ratio"] for row in components]
    bars = {
        "type": "bar",
        "x": numbers,
        "y": ratios,
        "width": 0.6,
        "marker": {"color": _MUTED_COLOUR},
        "hovertemplate": "Component %{x}: %{y:.1%}<extra></extra>",
    }
    running_total = {
        "x": numbers,
        "y": list(accumulate(ratios)),
        "mode": "lines+markers",
        "line": {"color": _TEXT_COLOUR},
        "hovertemplate": "Up to component %{x}: %{y:.1%}<extra></extra>",
    }
    return _make_figure(
        [bars, running_total],
        xaxis=_make_integer_axis("component", len(numbers)) | {"range": [0.3, len(numbers) + 0.7]},
        yaxis=_make_axis(range=[0, 1.05], tickformat=".0%"),
    )


def _draw_price_paths(content: ReportContent, styles: ClusterStyles) -> Figure | None:
    """Return each cluster's median price index in its interquartile band, or None if no prices."""
    if not content.prices or not content.prices.paths:
        return None
    bands, lines, labels = [], [], []
    for cluster in content.clusters:
        cluster_id, style = cluster["cluster_id"], styles[cluster["cluster_id"]]
        path = [point for point in content.prices.paths if point["cluster_id"] == cluster_id]
        if not path:
            continue
        days = [f"{point['day']:%Y-%m-%d}" for point in path]
        lows, medians, highs = (
            [round(point[column], 2) for point in path] for column in ("low", "price_index", "high")
        )
        bands.append(
            {
                "x": days + days[::-1],
                "y": lows + highs[::-1],
                "mode": "none",
                "fill": "toself",
                "fillcolor": f"{style.colour}1f",
                "hoverinfo": "skip",
            }
        )
        title = _format_cluster_label(cluster)
        lines.append(
            {
                "x": days,
                "y": medians,
                "mode": "lines+markers",
                "line": {"color": style.colour, "width": 2.5},
                "marker": {
                    "symbol": style.symbol,
                    "size": 8,
                    "maxdisplayed": _MAX_MARKERS_PER_LINE,
                },
                "hovertemplate": f"{title}<br>%{{x}}: %{{y:.0f}}<extra></extra>",
            }
        )
        position = {"x": days[-1], "y": medians[-1], "xanchor": "left", "xshift": 5}
        label = {"text": f"<b>{cluster_id}</b>", "showarrow": False, "bordercolor": style.colour}
        labels.append(position | label)
    baseline = {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": 100, "y1": 100}
    return _make_figure(
        bands + lines,
        xaxis=_make_axis(type="date", showgrid=False),
        yaxis=_make_axis("price, first day = 100"),
        shapes=[baseline | _make_dotted_style(_MUTED_COLOUR)],
        annotations=labels,
    )


def _draw_sankey(content: ReportContent, styles: ClusterStyles) -> Figure | None:
    """Return a Sankey diagram of the most recent runs, or None if the series has only one.

    Each run is a stacked bar, and ribbons show the rows that two runs share.
    """
    runs = content.history.runs
    if len(runs) < 2:
        return None
    gap = 0.12 * max(run["row_count"] for run in runs) / max(run["k"] for run in runs)
    offsets = [_compute_bar_offsets(run["clusters"], gap) for run in runs]
    traces = []
    for index, (before, after) in enumerate(pairwise(offsets)):
        starts, ends = dict(before), dict(after)
        transitions = count_transitions(runs[index + 1]).most_common(_MAX_RIBBONS)
        for (from_id, to_id), row_count in sorted(transitions):
            is_move, colour = from_id != to_id, styles[from_id].colour
            action = f"went from {from_id} to {to_id}" if is_move else f"stayed in {from_id}"
            traces.append(
                _draw_ribbon(index, starts[from_id], ends[to_id], row_count)
                | {
                    "text": f"{format_count(row_count, content.dataset.noun)} {action}",
                    "fillcolor": colour,
                    "line": {"color": colour, "width": 1 if is_move else 0},
                    "opacity": 0.7 if is_move else 0.25,
                }
            )
            starts[from_id] += row_count
            ends[to_id] += row_count
    traces += [
        _draw_sankey_bars(index, run, offsets[index], styles) for index, run in enumerate(runs)
    ]
    dates = [f"{run['as_of']:%d %b<br>%Y}".lstrip("0") for run in runs]
    return _make_figure(
        traces,
        barmode="overlay",
        uniformtext={"mode": "show", "minsize": 11},
        xaxis=_make_axis(
            tickvals=list(range(len(runs))), ticktext=dates, tickangle=0, showgrid=False
        ),
        yaxis={"visible": False, "autorange": "reversed"},
    )


def _draw_dendrogram(content: ReportContent, styles: ClusterStyles) -> Figure | None:
    """Return the last merges, coloured by cluster, or None if the run is not hierarchical."""
    tree, k = content.tree, content.run["k"]
    if tree is None:
        return None
    root = 2 * tree.leaf_count - 2
    first_drawn_node = 2 * tree.leaf_count - count_branches(tree, k)
    branches = {
        node: _collapse_subtree(tree, node)
        for node in _list_subtrees(tree, root, below=first_drawn_node)
    }
    positions = {node: (float(index), 0.0) for index, node in enumerate(branches)}
    # A node that joins different clusters has the id None.
    cluster_ids = {node: branch["cluster_id"] for node, branch in branches.items()}
    lines: dict[int | None, list[tuple[float | None, float | None]]] = defaultdict(list)
    for node in range(first_drawn_node, root + 1):
        left, right, height = tree.merges[node - tree.leaf_count]
        left_x, right_x = positions[left][0], positions[right][0]
        positions[node] = ((left_x + right_x) / 2, height)
        cluster_ids[node] = cluster_ids[left] if cluster_ids[left] == cluster_ids[right] else None
        lines[cluster_ids[left]] += [positions[left], (left_x, height), _LINE_BREAK]
        lines[cluster_ids[right]] += [positions[right], (right_x, height), _LINE_BREAK]
        lines[cluster_ids[node]] += [(left_x, height), (right_x, height), _LINE_BREAK]
    traces = [
        {
            "x": [x for x, _ in points],
            "y": [y for _, y in points],
            "mode": "lines",
            "line": {
                "color": styles[cluster_id].colour if cluster_id else _MUTED_COLOUR,
                "width": 2,
            },
            "hoverinfo": "skip",
        }
        for cluster_id, points in lines.items()
    ]
    tick_labels, markers = _label_branches(content, list(branches.values()), styles)
    cluster_roots = {cluster_ids[node]: positions[node] for node in sorted(positions)}
    label_style = {"showarrow": False, "yshift": 14, "bgcolor": "#fff", "font": {"size": 11}}
    cluster_labels = [
        label_style
        | {"x": x, "y": y, "text": f"<b>{cluster_id}</b>", "bordercolor": styles[cluster_id].colour}
        for cluster_id, (x, y) in cluster_roots.items()
        if cluster_id
    ]
    return _make_figure(
        traces + markers,
        xaxis=_make_axis(
            tickvals=list(range(len(branches))),
            ticktext=tick_labels,
            tickfont={"size": 10},
            range=[-0.7, len(branches) - 0.3],
            showgrid=False,
        ),
        yaxis=_make_axis("linkage distance"),
        shapes=[_draw_cut(tree, k)] if 1 < k < tree.leaf_count else [],
        annotations=cluster_labels,
    )


def _make_figure(traces: list[Record], **layout: Any) -> Figure:
    """Return a figure of `traces`. The keys of `layout` override the report's defaults."""
    defaults = {
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": _TEXT_COLOUR},
        "margin": {"l": 8, "r": 8, "t": 12, "b": 8},
        "showlegend": False,
        "hovermode": "closest",
        "hoverlabel": {"align": "left"},
        "dragmode": False,
    }
    return {"data": traces, "layout": defaults | layout}


def _make_axis(title: str = "", **options: Any) -> Record:
    """Return an axis with an escaped `title`. The `options` override the report's defaults."""
    return {
        "title": {"text": _escape_for_plot(title), "standoff": 8},
        "automargin": True,
        "gridcolor": _GRID_COLOUR,
        "zeroline": False,
    } | options


def _format_cluster_label(cluster: Record) -> str:
    """Return the id and the escaped name of `cluster`, for a tooltip."""
    return _escape_for_plot(f"{cluster['cluster_id']} · {cluster['name']}")


def _escape_for_plot(text: str, max_length: int = 60) -> str:
    """Return `text` as one line of at most `max_length` characters that Plotly shows literally.

    Plotly interprets HTML tags, entities and `%{}` templates in any text.
    """
    line = " ".join(text.split())
    if len(line) > max_length:
        line = f"{line[: max_length - 1]}…"
    return escape(line, quote=False).replace("%", "&#37;")


def _make_scatter_plot(points: Record, xaxis: Record, yaxis: Record) -> Figure:
    return _make_figure([], xaxis=xaxis, yaxis=yaxis, dragmode="zoom") | {"points": points}


def _make_strip_plot(content: ReportContent, points: Record, xaxis: Record) -> Figure:
    """Return a one-dimensional plot, with a horizontal strip for each cluster."""
    ids = [str(cluster["cluster_id"]) for cluster in content.clusters]
    yaxis = _make_axis(
        "cluster", tickvals=list(range(len(ids))), ticktext=ids, range=[len(ids) - 0.4, -0.6]
    )
    return _make_scatter_plot(points, xaxis, yaxis)


def _format_component_titles(content: ReportContent) -> list[str]:
    return [
        f"component {row['component']} ({format_share(row['explained_variance_ratio'])})"
        for row in content.components[:3]
    ]


def _mask_values(values: AxisValues, mask: list[Any]) -> AxisValues:
    """Return `values` with None wherever `mask` is false."""
    return [value if is_kept else None for value, is_kept in zip(values, mask, strict=True)]


def _make_column_axis(content: ReportContent, name: str, values: AxisValues) -> Record:
    """Return the axis for column `name`. It is logarithmic for a skewed or capped amount."""
    numbers = sorted(value for value in values if value is not None)
    is_share = name in content.dataset.share_columns
    is_logged = any(
        feature["column"] == name and feature.get("log") for feature in content.features
    )
    is_positive = bool(numbers) and numbers[0] > 0
    is_skewed = is_positive and (
        is_logged or numbers[len(numbers) // 2] < _MIN_LINEAR_MEDIAN_RATIO * numbers[-1]
    )
    if not (is_skewed or name in (content.dataset.capped_amount or ())):
        return _make_axis(name, type="linear", tickformat="~%" if is_share else "")
    axis = _make_axis(f"{name} (log scale)", type="log", exponentformat="power")
    if is_share:
        axis |= {"tickformat": ",~%", "dtick": 1}
    if logs := [log10(value) for value in numbers if value > 0]:
        tail_count = min(len(logs) // 100 + 1, (len(logs) - 1) // 2)
        low, high = logs[tail_count] - _OUTLIER_DECADES, logs[-1 - tail_count] + _OUTLIER_DECADES
        inliers = [value for value in logs if low <= value <= high]
        axis["range"] = [inliers[0] - 0.3, inliers[-1] + 0.3]
    return axis


def _annotate_hidden_outliers(layout: Record, x: AxisValues, y: AxisValues) -> None:
    """Add to `layout` the number of points outside the initial range of a log axis, if any."""
    hidden_count = sum(
        _is_out_of_range(x_value, layout["xaxis"]) or _is_out_of_range(y_value, layout["yaxis"])
        for x_value, y_value in zip(x, y, strict=True)
        if x_value is not None
    )
    if hidden_count:
        corner = {"xref": "paper", "yref": "paper", "x": 1, "y": 0, "showarrow": False}
        text = f"{hidden_count:,} far out: double-click to show"
        layout["annotations"] = [corner | {"text": text}]


def _is_out_of_range(value: float | None, axis: Record) -> bool:
    if value is None or value <= 0 or "range" not in axis or axis.get("type") != "log":
        return False
    return not axis["range"][0] <= log10(value) <= axis["range"][1]


def _add_missing_band(layout: Record, label: str) -> None:
    """Add to `layout` a shaded band above the plot, for the rows whose y is missing."""
    layout["yaxis"]["domain"] = [0, 0.86]
    layout["yaxis2"] = _make_axis(
        domain=[0.9, 1],
        range=[-0.8, 0.8],
        tickvals=[0],
        ticktext=[label],
        fixedrange=True,
        showgrid=False,
    )
    box = {"type": "rect", "xref": "paper", "yref": "paper", "x0": 0, "x1": 1, "y0": 0.9, "y1": 1}
    style = {"fillcolor": _GRID_COLOUR, "opacity": 0.6, "line": {"width": 0}, "layer": "below"}
    layout["shapes"].append(box | style)


def _draw_diagonal(x: AxisValues, y: AxisValues) -> list[Record]:
    """Return the line y = x across the points that log axes can show, if there are any."""
    shown_x = [
        x_value
        for x_value, y_value in zip(x, y, strict=True)
        if x_value and y_value and min(x_value, y_value) > 0
    ]
    if not shown_x:
        return []
    ends = {"x0": min(shown_x), "y0": min(shown_x), "x1": max(shown_x), "y1": max(shown_x)}
    return [ends | {"type": "line", "layer": "below", "line": {"color": _MUTED_COLOUR, "width": 1}}]


def _make_integer_axis(title: str, max_value: int) -> Record:
    step = 1 if max_value <= 12 else 5 * (max_value // 60 + 1)
    return _make_axis(title, dtick=step, tickangle=0, showgrid=False)


def _make_dotted_style(colour: str) -> Record:
    return {"line": {"color": colour, "width": 1, "dash": "dot"}, "layer": "below"}


def _compute_bar_offsets(clusters: list[Record], gap: float) -> dict[int, float]:
    """Return the y at which each cluster's bar starts, by cluster id."""
    offsets, offset = {}, 0.0
    for cluster in clusters:
        offsets[cluster["cluster_id"]] = offset
        offset += cluster["size"] + gap
    return offsets


def _draw_ribbon(run_index: int, start_y: float, end_y: float, thickness: int) -> Record:
    x = [
        round(run_index + _SANKEY_BAR_WIDTH / 2 + dx * (1 - _SANKEY_BAR_WIDTH), 3)
        for dx, _ in _SMOOTHSTEP
    ]
    y = [round(start_y + dy * (end_y - start_y), 2) for _, dy in _SMOOTHSTEP]
    return {
        "x": x + x[::-1],
        "y": y + [edge + thickness for edge in reversed(y)],
        "mode": "lines",
        "fill": "toself",
        "hoveron": "fills",
        "hoverinfo": "text",
    }


def _draw_sankey_bars(
    run_index: int, run: Record, offsets: Mapping[int, float], styles: ClusterStyles
) -> Record:
    clusters = run["clusters"]
    return {
        "type": "bar",
        "x": [run_index] * len(clusters),
        "y": [cluster["size"] for cluster in clusters],
        "base": list(offsets.values()),
        "width": _SANKEY_BAR_WIDTH,
        "marker": {"color": [styles[cluster_id].colour for cluster_id in offsets]},
        "text": list(map(str, offsets)),
        "textposition": "inside",
        "constraintext": "none",
        "textangle": 0,
        "insidetextanchor": "middle",
        "textfont": {"color": [styles[cluster_id].text_colour for cluster_id in offsets]},
        "hovertext": [
            f"{_format_cluster_label(cluster)}<br>size {cluster['size']:,}" for cluster in clusters
        ],
        "hoverinfo": "text",
    }


def _draw_cut(tree: LinkageTree, k: int) -> Record:
    """Return the horizontal line that cuts `tree` into `k` clusters."""
    height = (tree.merges[-k].height + tree.merges[1 - k].height) / 2
    position = {"xref": "paper", "x0": 0, "x1": 1, "y0": height, "y1": height}
    return position | {"type": "line", "line": {"dash": "dot", "width": 1}}


def _label_branches(
    content: ReportContent, branches: list[Record], styles: ClusterStyles
) -> tuple[list[str], list[Record]]:
    """Return the tick labels (a row's name or a row count) and the marker traces of `branches`."""
    titles = {cluster["cluster_id"]: _format_cluster_label(cluster) for cluster in content.clusters}
    row_labels = dict(zip(content.rows.fields["key"], content.rows.fields["label"], strict=True))
    tick_labels, markers = [], []
    for index, branch in enumerate(branches):
        size, cluster_id = branch["size"], branch["cluster_id"]
        label = row_labels.get(branch["key"]) or branch["key"]
        tick_labels.append(_escape_for_plot(label, 14) if size == 1 else f"({size:,})")
        text = _escape_for_plot(label) if size == 1 else format_count(size, content.dataset.noun)
        if style := styles.get(cluster_id):
            markers.append(
                {
                    "x": [index],
                    "y": [0],
                    "mode": "markers",
                    "marker": {"color": style.colour, "symbol": style.symbol, "size": 8},
                    "hovertemplate": f"<b>{text}</b><br>{titles[cluster_id]}<extra></extra>",
                }
            )
    return tick_labels, markers


def _list_subtrees(tree: LinkageTree, root: int, below: int) -> list[int]:
    """Return the highest nodes under `root` with a number less than `below`, from left to right."""
    nodes, stack = [], [root]
    while stack:
        node = stack.pop()
        if node < below:
            nodes.append(node)
        else:
            merge = tree.merges[node - tree.leaf_count]
            stack += [merge.right, merge.left]
    return nodes


def _collapse_subtree(tree: LinkageTree, root: int) -> Record:
    """Return the largest leaf under `root`, with the total `size` of all leaves under it."""
    nodes = _list_subtrees(tree, root, below=tree.leaf_count)
    leaves = [tree.leaves[node] for node in nodes if node in tree.leaves]
    largest = max(leaves, key=lambda leaf: leaf["size"], default={"key": "", "cluster_id": None})
    return largest | {"size": sum(leaf["size"] for leaf in leaves)}
