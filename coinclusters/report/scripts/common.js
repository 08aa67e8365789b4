// The page's data and state, and the DOM and formatting helpers that all scripts share.
// A row is an index into the lists of `rows`. Users' text is never parsed as HTML.
const data = JSON.parse(document.getElementById("data").textContent);
const figures = JSON.parse(document.getElementById("figures").textContent);
const rows = data.rows;
const allRows = [...rows.key.keys()];
const clusteredRows = allRows.filter((row) => rows.cluster[row]);

// The search text, the id of the only cluster to show, and the row whose details are open.
const state = { query: "", clusterFilter: null, selectedRow: null };
const subscribers = [];

/** Call `callback` whenever one of the `keys` of `state` changes. */
function subscribe(keys, callback) {
  subscribers.push({ keys, callback });
}

/** Merge `updates` into `state`, and notify the subscribers of the keys that changed. */
function updateState(updates) {
  const changedKeys = Object.keys(updates).filter((key) => state[key] !== updates[key]);
  Object.assign(state, updates);
  for (const { keys, callback } of subscribers) {
    if (keys.some((key) => changedKeys.includes(key))) callback();
  }
}

const getElement = (id) => document.getElementById(id);
const getLabel = (row) => (rows.label ?? rows.key)[row];
const matchesClusterFilter = (row) => state.clusterFilter === null || rows.cluster[row] === state.clusterFilter;

/** Return a new element with the DOM `properties`. A string among `children` becomes a text node. */
function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function createLinkButton(text, onclick) {
  return createElement("button", { type: "button", className: "link", onclick }, text);
}

/** Return a link that opens the details of `row`. */
function createRowLink(row) {
  const link = createElement("a", { href: "#details" }, createElement("bdi", {}, getLabel(row)));
  link.dataset.row = row;
  return link;
}

/** Return the badge and name of a cluster. */
function createChip(clusterId) {
  return getElement("chips").content.querySelector(`[data-chip="${clusterId}"]`).firstElementChild.cloneNode(true);
}

/** Return the chip of the cluster of `row`, or a label that says why it has none. */
function createStatus(row) {
  if (rows.cluster[row]) return createChip(rows.cluster[row]);
  return createElement("span", { className: "pill" }, rows.reason[row] ? "left out" : "gone");
}

const decimalFormat = new Intl.NumberFormat("en", { maximumSignificantDigits: 7, useGrouping: "min2" });
const integerFormat = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const percentFormat = new Intl.NumberFormat("en", { style: "percent", maximumFractionDigits: 1 });

/** Return the text of a `value` in `column`. It is empty for a missing value. */
function formatValue(value, column = {}) {
  if (typeof value !== "number") return value ?? "";
  if (column.is_share) return percentFormat.format(value);
  const magnitude = Math.abs(value);
  if (magnitude >= 1e18 || (magnitude > 0 && magnitude < 1e-6)) return value.toExponential(3);
  return (magnitude >= 1e6 ? integerFormat : decimalFormat).format(value);
}

function formatMatchCount(count) {
  return `${integerFormat.format(count)} ${count === 1 ? "match" : "matches"}`;
}

/** Return the nodes of a notice that the cluster filter hides `hiddenCount` search matches. */
function createFilterNotice(hiddenCount) {
  if (!hiddenCount) return [];
  return [
    createElement("b", {}, `The filter on cluster ${state.clusterFilter} hides ${formatMatchCount(hiddenCount)}.`),
    " ",
    createLinkButton("Show every cluster", () => updateState({ clusterFilter: null })),
  ];
}

/** Return a function that calls `compute` on its first call, and reuses the result. */
function memoize(compute) {
  let value;
  return () => (value ??= compute());
}
