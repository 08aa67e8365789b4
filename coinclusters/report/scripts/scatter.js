// Build the traces of the plots that have a point for each clustered row. A figure's `points` gives
// the source of x, y and z: a list of `rows` by name, or a column by index. Without a y, each
// cluster is a horizontal strip.
const HIGHLIGHT_COLOUR = "#1b222b";
// With more points than this, SVG is slow and WebGL draws them.
const WEBGL_THRESHOLD = 2500;
// In print, and in a browser without WebGL, the points are subsampled to about this many.
const MAX_SVG_POINTS = 4000;
const MIN_POINTS_PER_CLUSTER = 20;
const isLargeDataset = clusteredRows.length > WEBGL_THRESHOLD;
const hasWebGL = memoize(() => Boolean(document.createElement("canvas").getContext("webgl")));

/** Return `text` as one short line. Plotly would interpret tags, entities and %{} templates in it. */
function escapeForPlot(text) {
  const line = text.replace(/\s+/g, " ");
  const shortened = line.length > 60 ? `${line.slice(0, 59)}…` : line;
  return shortened.replace(/[&<>%]/g, (character) => `&#${character.charCodeAt(0)};`);
}

/** Return [id, every `step`th member] for each cluster, largest first so that it covers no other. */
function sampleClusters(step) {
  const membersById = new Map(Object.keys(data.clusters).map((id) => [Number(id), []]));
  for (const row of clusteredRows) membersById.get(rows.cluster[row]).push(row);
  const isSampled = (_, index) => index < MIN_POINTS_PER_CLUSTER || index % step === 0;
  return [...membersById].map(([id, members]) => [id, members.filter(isSampled)])
    .sort((a, b) => b[1].length - a[1].length);
}

/**
 * Return a function that builds the complete figure for the current `state`.
 * If `isMap`, the figure highlights the selected row and the rows that are most similar to it.
 */
function createScatterBuilder({ layout, points }, { isMap, canUseWebGL }) {
  // The page omits a list that has no values.
  const getValues = (source) => rows[source] ?? data.columns[source]?.values ?? allRows.map(() => null);
  const [x, y, z] = ["x", "y", "z"].map((axis) => axis in points ? getValues(points[axis]) : null);
  const type = z ? "scatter3d" : isLargeDataset && canUseWebGL ? "scattergl" : "scatter";
  const step = type === "scatter" ? Math.ceil(clusteredRows.length / MAX_SVG_POINTS) : 1;
  const clusters = sampleClusters(step);
  const clusterIds = Object.keys(data.clusters).map(Number);
  // Multiples of the golden ratio spread evenly modulo 1, and need no seed.
  const getJitter = (row) => (row * 0.618034) % 1 - 0.5;
  const isOnAxis = (axis, value) => value !== null && (value > 0 || layout[axis]?.type !== "log");
  // The second y axis is a band for the rows whose y is missing.
  const isInBand = (row) => Boolean(layout.yaxis2) && y[row] === null;
  const isDrawable = (row) => isOnAxis("xaxis", x[row]) && (isInBand(row) || isOnAxis("yaxis", getY(row)));

  function getY(row) {
    if (!y) return clusterIds.indexOf(rows.cluster[row]) + 0.7 * getJitter(row);
    return isInBand(row) ? getJitter(row) : y[row];
  }

  /** Return the traces of `members`: one for the main y axis and one for the band, unless empty. */
  function buildTraces(members, marker, title, meta) {
    const drawableRows = members.filter(isDrawable);
    return [false, true].flatMap((isBand) => {
      const traceRows = drawableRows.filter((row) => isInBand(row) === isBand);
      if (!traceRows.length) return [];
      const hoverValues = (points.x_hover ?? "") + (isBand ? "" : points.y_hover ?? "");
      return {
        type, meta, marker, mode: "markers", customdata: traceRows,
        x: traceRows.map((row) => x[row]),
        y: traceRows.map(getY),
        ...(z ? { z: traceRows.map((row) => z[row]) } : { yaxis: isBand ? "y2" : "y" }),
        text: traceRows.map((row) => escapeForPlot(getLabel(row))),
        hovertemplate: `<b>%{text}</b><br>${escapeForPlot(title)}${hoverValues}<extra></extra>`,
      };
    });
  }

  function buildAnnotation(row, text, style) {
    const toAxisUnits = (axis, value) => layout[axis].type === "log" ? Math.log10(value) : value;
    const vertical = isInBand(row) ? { y: getY(row), yref: "y2" } : { y: toAxisUnits("yaxis", getY(row)) };
    return { x: toAxisUnits("xaxis", x[row]), ...vertical, text, bgcolor: "#ffffffe0", borderpad: 2, ...style };
  }

  /** Label a central member with the cluster's id, because the centroid of a ring lies outside it. */
  function buildClusterLabel([id, members]) {
    const byX = members.filter((row) => isDrawable(row) && !isInBand(row)).sort((a, b) => x[a] - x[b]);
    const central = byX.slice(Math.floor(byX.length * 0.4), Math.ceil(byX.length * 0.6)).sort((a, b) => getY(a) - getY(b));
    if (!central.length) return [];
    const style = { name: `${id}`, showarrow: false, bordercolor: data.clusters[id].colour, yshift: members.length < 50 ? 17 : 0 };
    return buildAnnotation(central[Math.floor(central.length / 2)], `<b>${id}</b>`, style);
  }

  /** Add to `figure` a lettered ring on each row that is similar to `row`. */
  function highlightSimilarRows(figure, row) {
    const similarRows = findSimilarRows(row).neighbours.map((neighbour) => neighbour.row);
    const ring = { symbol: "circle-open", color: HIGHLIGHT_COLOUR, size: 12 };
    figure.data.push(...buildTraces(similarRows, ring, `like ${getLabel(row)}`, "similar"));
    // The rows are close together, so their letters are spread in an arc below them.
    similarRows.filter(isDrawable).sort((a, b) => x[a] - x[b]).forEach((similarRow, index) => {
      const style = { ax: 22 * (index - 2), ay: 42 - 4 * (index - 2) ** 2, standoff: 6, arrowwidth: 1, arrowhead: 0, borderpad: 1 };
      figure.layout.annotations.push(buildAnnotation(similarRow, "ABCDE"[similarRows.indexOf(similarRow)], style));
    });
  }

  /** Add to `figure` a star on `row`. Its label replaces the cluster's, which could cover it. */
  function highlightSelectedRow(figure, row) {
    const id = rows.cluster[row];
    const star = { symbol: "star", color: "#fff", size: 17, line: { color: HIGHLIGHT_COLOUR, width: 1.5 } };
    const style = { ax: 0, ay: -42, standoff: 8, arrowwidth: 1, arrowhead: 0, bordercolor: HIGHLIGHT_COLOUR };
    figure.data.push(...buildTraces([row], star, "", "selected"));
    figure.layout.annotations = [
      ...figure.layout.annotations.filter(({ name }) => name !== `${id}`),
      buildAnnotation(row, `${escapeForPlot(getLabel(row))}, in <b>${id}</b>`, style),
    ];
  }

  const baseSize = (isLargeDataset ? 4 : 7) * (z ? 0.6 : 1);
  const clusterTraces = clusters.flatMap(([id, members]) => {
    const { colour, symbol, name } = data.clusters[id];
    const size = baseSize * (members.length < 10 ? 1.4 : 1) * (z && symbol === "x" ? 0.5 : 1);
    return buildTraces(members, { color: colour, symbol, size }, `${id} · ${name}`, id);
  });
  const annotations = [...layout.annotations ?? []];
  if (step > 1) {
    const text = `one ${data.noun} in ${step} is drawn`;
    annotations.push({ xref: "paper", yref: "paper", x: 0, y: 1, showarrow: false, bgcolor: "#fff", text });
  }
  if (!z) annotations.push(...clusters.flatMap(buildClusterLabel));

  return () => {
    const getOpacity = (id) => state.clusterFilter === null || id === state.clusterFilter ? 0.75 : 0.06;
    const figure = {
      data: clusterTraces.map((trace) => ({ ...trace, marker: { ...trace.marker, opacity: getOpacity(trace.meta) } })),
      // A constant `uirevision` keeps the user's zoom when the plot is redrawn.
      layout: { ...structuredClone(layout), annotations: [...annotations], uirevision: "constant" },
    };
    const row = state.selectedRow;
    if (isMap && row !== null) {
      highlightSimilarRows(figure, row);
      if (rows.cluster[row] && isDrawable(row)) highlightSelectedRow(figure, row);
    }
    return figure;
  };
}
