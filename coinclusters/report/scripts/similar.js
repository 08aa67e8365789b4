// Find the clustered rows that are most similar to a row, as warehouse/queries/explain.py does.
const SIMILAR_ROW_COUNT = 5;

/** Return the `neighbours` of `row`, each a `row` with an optional `note`, and the `measure` in words. */
function findSimilarRows(row) {
  if (data.peers) {
    const peers = (data.peers[row] ?? []).slice(0, SIMILAR_ROW_COUNT);
    return {
      measure: "Their daily price changes follow its own most closely; 1.00 is in lockstep.",
      neighbours: peers.map(([peer, correlation]) => ({ row: peer, note: correlation.toFixed(2) })),
    };
  }
  const scope = data.is_sampled ? " in this page's sample" : "";
  if (rows.cluster[row]) {
    const axes = [rows.pc1, rows.pc2, rows.pc3].filter(Boolean);
    const members = clusteredRows.filter((other) => other !== row && rows.cluster[other] === rows.cluster[row]);
    return {
      measure: `The nearest members of its cluster${scope}${data.has_more_components ? ", on the first three components" : ""}.`,
      neighbours: selectNearest(members, (other) => Math.hypot(...axes.map((axis) => axis[other] - axis[row]))),
    };
  }
  const columns = data.columns.filter((column) => column.is_feature && column.values[row] !== null);
  const metrics = columns.map((column) => createColumnMetric(column, row));
  return {
    measure: `The clustered ${data.noun}s${scope} that are nearest in ${columns.map((column) => column.title).join(", ")}.`,
    neighbours: selectNearest(
      columns.length ? clusteredRows : [], (other) => metrics.reduce((sum, metric) => sum + metric(other), 0),
    ),
  };
}

/** Return the `candidates` with the smallest distance. Ties are ordered by key. */
function selectNearest(candidates, getDistance) {
  return candidates.map((row) => ({ row, distance: getDistance(row) }))
    .sort((a, b) => a.distance - b.distance || (rows.key[a.row] < rows.key[b.row] ? -1 : 1))
    .slice(0, SIMILAR_ROW_COUNT);
}

/** Return a function for the distance from `row` in one column, from 0 to 1. Numbers compare by rank. */
function createColumnMetric({ kind, values }, row) {
  if (kind !== "number") {
    const text = normalizeText(values[row]).trim();
    return (other) => Number(normalizeText(values[other] ?? "").trim() !== text);
  }
  const numbers = [...clusteredRows, row].map((index) => values[index]).filter((value) => value !== null);
  const ranks = new Map();
  Float64Array.from(numbers).sort().forEach((value, rank) => {
    if (!ranks.has(value)) ranks.set(value, rank / numbers.length);
  });
  return (other) => values[other] === null ? 1 : Math.abs(ranks.get(values[other]) - ranks.get(values[row]));
}
