// The sortable, paginated table of the rows that match the search and the cluster filter.
{
  const PAGE_SIZE = 20;
  const [table, range, status, previousButton, nextButton] = ["table", "range", "table-status", "previous", "next"].map(getElement);
  const collator = new Intl.Collator("en", { numeric: true });
  const columns = [
    ...(nameColumns.length ? nameColumns : [{ title: data.key_title, kind: "text", values: rows.key }]),
    { title: "cluster", kind: "cluster", values: rows.cluster.map((id) => id || null) },
    ...data.columns.filter((column) => !column.is_name),
    { title: "distance", kind: "number", values: rows.distance },
    { title: "outlier", kind: "text", values: rows.is_outlier.map((isOutlier) => isOutlier ? "outlier" : null) },
  ];
  let compareRows = null;
  let listedRows = [];
  let pageStart = 0;

  function createCell(column, row) {
    const cell = createElement("td", { className: column.kind });
    cell.append(column.kind === "cluster" ? createStatus(row) : formatValue(column.values[row], column));
    cell.title = cell.textContent;
    if (column === columns[0]) {
      const link = createRowLink(row);
      if (cell.title) link.textContent = cell.title;
      cell.replaceChildren(link);
    }
    return cell;
  }

  function showPage(start) {
    pageStart = start;
    const end = Math.min(start + PAGE_SIZE, listedRows.length);
    table.tBodies[0].replaceChildren(...listedRows.slice(start, end)
      .map((row) => createElement("tr", {}, ...columns.map((column) => createCell(column, row)))));
    const [first, last, total] = [start + 1, end, listedRows.length].map(integerFormat.format);
    range.textContent = listedRows.length ? `${first}–${last} of ${total}` : "None";
    previousButton.disabled = start === 0;
    nextButton.disabled = end === listedRows.length;
  }

  function clearSearch() {
    getElement("search").value = "";
    updateState({ query: "" });
  }

  function renderTable() {
    const { matches } = findMatches();
    listedRows = matches.filter(matchesClusterFilter);
    if (compareRows) listedRows.sort(compareRows);
    status.replaceChildren();
    if (state.query) {
      status.append(
        `Matches for “${state.query}”. `, createLinkButton("Clear the search", clearSearch), " ",
        ...createFilterNotice(matches.length - listedRows.length),
      );
    }
    showPage(0);
  }

  function sortByColumn(heading, { kind, values }) {
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    for (const sibling of heading.parentNode.children) sibling.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const compareValues = kind === "text" ? collator.compare : (a, b) => a - b;
    // Missing values come last in either direction.
    compareRows = (a, b) => (values[a] === null) - (values[b] === null) || sign * compareValues(values[a], values[b]);
    renderTable();
  }

  for (const column of columns) {
    const heading = createElement("th", { className: column.kind, scope: "col" });
    heading.append(createElement("button", { title: column.title, onclick: () => sortByColumn(heading, column) }, column.title));
    table.tHead.rows[0].append(heading);
  }
  previousButton.addEventListener("click", () => showPage(pageStart - PAGE_SIZE));
  nextButton.addEventListener("click", () => showPage(pageStart + PAGE_SIZE));
  subscribe(["query", "clusterFilter"], renderTable);
  renderTable();
}
