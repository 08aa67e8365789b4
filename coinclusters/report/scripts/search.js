// The search box, and the list of matches under it.
{
  const MAX_LISTED_MATCHES = 6;
  const MAX_SUGGESTIONS = 3;
  const [searchBox, status, matchList] = ["search", "search-status", "matches"].map(getElement);

  function renderMatches() {
    const hasQuery = state.query !== "";
    const matches = hasQuery ? findMatches().matches : [];
    const visibleRows = matches.filter(matchesClusterFilter);
    const hasNoMatch = hasQuery && !matches.length;
    const listedRows = hasNoMatch && !data.is_sampled
      ? findSimilarSpellings(MAX_SUGGESTIONS) : visibleRows.slice(0, MAX_LISTED_MATCHES);
    matchList.replaceChildren(...listedRows.map((row) => createElement("li", {}, createRowLink(row), createStatus(row))));
    status.replaceChildren();
    if (hasNoMatch) {
      status.append(`No ${data.noun} ${data.is_sampled ? "in this page's sample " : ""}matches “${state.query}”.`);
      if (data.is_sampled) status.append(" It may be among the rest.");
      if (listedRows.length) status.append(" The nearest spellings:");
    } else if (visibleRows.length) {
      status.append(`${formatMatchCount(visibleRows.length)}. `);
      if (visibleRows.length > listedRows.length) status.append(createElement("a", { href: "#rows" }, "See them all"), " ");
    }
    status.append(...createFilterNotice(matches.length - visibleRows.length));
  }

  searchBox.addEventListener("input", () => {
    updateState({ query: searchBox.value.trim() });
    const { matches, isExact } = findMatches();
    updateState({ selectedRow: state.query && (isExact || matches.length === 1) ? matches[0] : null });
  });
  searchBox.addEventListener("keydown", (event) => {
    if (event.key === "Enter") matchList.querySelector("a")?.click();
  });
  // Build the index before the first key is typed.
  searchBox.addEventListener("focus", () => setTimeout(getSearchIndex));
  subscribe(["query", "clusterFilter"], renderMatches);
}
