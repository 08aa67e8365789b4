// Find and rank the rows that match the search text.

// Letters that Unicode normalization does not reduce to a base letter, and the minus sign.
const BASE_LETTERS = { ß: "ss", æ: "ae", œ: "oe", ø: "o", ł: "l", đ: "d", ð: "d", ħ: "h", ı: "i", ς: "σ", "−": "-" };
const MIN_SPELLING_SIMILARITY = 0.5;
const nameColumns = data.columns.filter((column) => column.is_name);

/** Return `text` in lower case, without accents, thousands separators or repeated spaces. */
function normalizeText(text) {
  return text.normalize("NFKD").toLowerCase().replace(/[\u0300-\u036f\u200b]|(?<=\d),(?=\d{3})/g, "")
    .replace(/[ßæœøłđðħıς−]/g, (letter) => BASE_LETTERS[letter]).replace(/[^\S\n]+/g, " ");
}

/** Return the `names` and `cells` (key first) of each row, as text with a newline around each. */
const getSearchIndex = memoize(() => {
  const joinCells = (cells) => normalizeText(`\n${cells.map((cell) => cell.trim()).join("\n")}\n`);
  return allRows.map((row) => {
    const names = [...nameColumns.map((column) => formatValue(column.values[row])), getLabel(row)];
    if (!nameColumns.length) names.unshift(rows.key[row]);
    const cells = data.columns.map((column) => formatValue(column.values[row], column));
    const status = data.clusters[rows.cluster[row]]?.name ?? createStatus(row).textContent;
    return { names: joinCells(names), cells: joinCells([rows.key[row], ...names, ...cells, status]) };
  });
});

/** Return the rank of an entry of the search index for `query`. 0 and 1 are exact matches. */
function rankMatch({ names, cells }, query) {
  const delimited = `\n${query}\n`;
  if (names.includes(delimited)) return 0; // A name equals the query.
  if (cells.startsWith(delimited)) return 1; // The key equals it.
  if (names.includes(`\n${query}`)) return 2; // A name starts with it.
  if (names.includes(query)) return 3; // A name contains it.
  if (cells.includes(delimited)) return 4; // Another cell equals it.
  return 5;
}

let cachedSearch = { query: "", matches: allRows, isExact: false };

/**
 * Return the rows that contain every word of the search text as `matches`, best first, and whether
 * the first one `isExact`. Rows of equal rank keep the page's order, which is by prominence.
 */
function findMatches() {
  const query = normalizeText(state.query).trim();
  if (!query) return { matches: allRows, isExact: false };
  if (query !== cachedSearch.query) {
    const words = query.split(" ");
    const index = getSearchIndex();
    const ranked = allRows.filter((row) => words.every((word) => index[row].cells.includes(word)))
      .map((row) => ({ row, rank: rankMatch(index[row], query) }))
      .sort((a, b) => a.rank - b.rank);
    cachedSearch = { query, matches: ranked.map(({ row }) => row), isExact: ranked[0]?.rank < 2 };
  }
  return cachedSearch;
}

/** Return up to `maxCount` rows with a name like the search text, by the Dice similarity of bigrams. */
function findSimilarSpellings(maxCount) {
  const getBigrams = (text) => new Set(
    Array.from({ length: text.length + 1 }, (_, index) => ` ${text} `.slice(index, index + 2)),
  );
  const queryBigrams = getBigrams(normalizeText(state.query).trim());
  const computeSimilarity = (name) => {
    const bigrams = getBigrams(name);
    const sharedCount = [...bigrams].filter((bigram) => queryBigrams.has(bigram)).length;
    return 2 * sharedCount / (bigrams.size + queryBigrams.size);
  };
  return getSearchIndex()
    .map(({ names }, row) => {
      const distinctNames = [...new Set(names.trim().split("\n"))];
      return { row, similarity: Math.max(...distinctNames.map(computeSimilarity)) };
    })
    .filter(({ similarity }) => similarity >= MIN_SPELLING_SIMILARITY)
    .sort((a, b) => b.similarity - a.similarity).slice(0, maxCount).map(({ row }) => row);
}
