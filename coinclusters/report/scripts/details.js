// The details of the selected row: its cluster or exclusion, values, history and similar rows.
{
  const panel = getElement("details");
  const setPart = (name, ...children) => panel.querySelector(`[data-part=${name}]`).replaceChildren(...children);
  const createParagraph = (...children) => createElement("p", {}, ...children);
  const createMuted = (text) => createElement("span", { className: "muted" }, text);

  function renderStatus(row) {
    const cluster = data.clusters[rows.cluster[row]];
    if (!cluster) {
      const reason = data.reasons[rows.reason[row]] || `It is not in the data of ${data.as_of}.`;
      return [createParagraph(createElement("b", {}, "In no cluster. "), reason)];
    }
    const paragraphs = [
      createParagraph("In cluster ", createElement("b", {}, createChip(rows.cluster[row]))),
      createParagraph(createMuted(cluster.sentence)),
    ];
    if (rows.is_outlier[row]) paragraphs.push(createParagraph("It is an outlier: it lies unusually far from the rest."));
    return paragraphs;
  }

  function renderValues(row) {
    const medians = data.clusters[rows.cluster[row]]?.medians ?? {};
    return data.columns.filter((column) => !column.is_name && column.values[row] !== null).map((column) => {
      const value = createElement("dd", {}, createElement("bdi", {}, formatValue(column.values[row], column)));
      if (Object.hasOwn(medians, column.title)) value.append(" ", createMuted(`cluster: ${medians[column.title]}`));
      return createElement("div", {}, createElement("dt", {}, column.title), value);
    });
  }

  function renderHistory(row) {
    if (!data.tracked_since) return [];
    const moves = (data.moves[row] ?? []).map(([day, fromId, toId, reason]) => ({ day, fromId, toId, reason }));
    const createEntry = (day, ...children) => createElement(
      "li", {}, createElement("time", {}, day), createElement("span", {}, ...children),
    );
    const firstId = moves.length ? moves[0].fromId : rows.cluster[row];
    const entries = [createEntry(data.tracked_since, ...(firstId ? ["In ", createChip(firstId)] : ["In no cluster"]))];
    for (const { day, fromId, toId, reason } of moves) {
      const action = toId ? [fromId ? "Moved to " : "Entered ", createChip(toId)] : ["Left ", createChip(fromId)];
      entries.push(createEntry(day, ...action, " ", createMuted(`(${data.reasons[reason]})`)));
    }
    if (moves.at(-1)?.day !== data.as_of) entries.push(createEntry(data.as_of, "The same since then"));
    return entries;
  }

  function renderNeighbour({ row, note = "" }) {
    const badge = createChip(rows.cluster[row]).firstElementChild;
    return createElement("li", {}, createRowLink(row), " ", badge, " ", createMuted(note));
  }

  function renderDetails() {
    const row = state.selectedRow;
    panel.hidden = row === null;
    if (row === null) return;
    const { neighbours, measure } = findSimilarRows(row);
    setPart("label", getLabel(row));
    setPart("status", ...renderStatus(row));
    setPart("values", ...renderValues(row));
    setPart("history", ...renderHistory(row));
    setPart("measure", neighbours.length ? measure : `There is nothing to compare this ${data.noun} by, or with.`);
    setPart("similar", ...neighbours.map(renderNeighbour));
  }

  getElement("no-history").hidden = Boolean(data.tracked_since);
  subscribe(["selectedRow"], renderDetails);
  getElement("close").addEventListener("click", () => updateState({ selectedRow: null }));
  // The browser then follows the link, and scrolls to the panel.
  document.addEventListener("click", (event) => {
    const link = event.target.closest("[data-row]");
    if (link) updateState({ selectedRow: Number(link.dataset.row) });
  });
}
