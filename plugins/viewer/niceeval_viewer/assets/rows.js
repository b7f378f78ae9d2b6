// All the rows of a list, as `Listing.data` gives them: which match, in what order, and their cells.
"use strict";

const inWordOrder = new Intl.Collator(undefined, { numeric: true }).compare;

class Rows {
  constructor({ count, columns, facets }) {
    this.count = count;
    this.columns = new Map(Object.entries(columns));
    this.facets = new Map(Object.entries(facets));
  }

  // The numbers of the rows in which some cell has each word of the text.
  having(text) {
    let found = [...Array(this.count).keys()];
    for (const word of text.toLowerCase().split(/\s+/).filter(Boolean)) {
      const hits = [...this.columns.values()].map((column) => {
        const has = cellsHaving(column, word);
        return (row) => has[column.rows[row]];
      });
      found = found.filter((row) => hits.some((hit) => hit(row)));
    }
    return found;
  }

  // Those of some rows that have, in each facet, any of the values chosen for it.
  within(found, chosen) {
    for (const [name, values] of chosen) {
      if (!values.length) continue;
      const { sets = [], rows = [] } = this.facets.get(name) ?? {};
      const fits = sets.map((set) => set.some((value) => values.includes(value)));
      found = found.filter((row) => fits[rows[row]]);
    }
    return found;
  }

  // For each value of a facet, how many of some rows have it.
  counts(found, name) {
    const { sets = [], rows = [], words = [] } = this.facets.get(name) ?? {};
    const bySet = sets.map(() => 0);
    for (const row of found) bySet[rows[row]] += 1;
    const counts = new Map(words.map(([value]) => [value, 0]));
    sets.forEach((set, at) => set.forEach((it) => counts.set(it, counts.get(it) + bySet[at])));
    return counts;
  }

  sorted(found, name, direction) {
    if (!this.columns.has(name)) return found;
    const { rows, values, words, starts, pieces } = this.columns.get(name);
    const hasNumbers = values.some((value) => value !== null);
    const locatorOf = (cell) => pieces.styles[starts[cell]] === "locator" && pieces.texts[starts[cell]];
    const keys = hasNumbers ? values : words.map((own, cell) => own || locatorOf(cell) || null);
    const compare = hasNumbers ? (a, b) => a - b : inWordOrder;
    // What is unknown comes last, whichever way the rest goes.
    const known = found.filter((row) => keys[rows[row]] !== null);
    known.sort((a, b) => direction * compare(keys[rows[a]], keys[rows[b]]));
    return known.concat(found.filter((row) => keys[rows[row]] === null));
  }

  draw(row, names) {
    const line = document.createElement("tr");
    for (const name of names) {
      const column = this.columns.get(name);
      const drawn = line.insertCell();
      if (!column) continue;
      const cell = column.rows[row];
      drawn.className = column.styles[cell];
      const { texts, styles, hrefs, labels } = column.pieces;
      for (let at = column.starts[cell]; at < column.starts[cell + 1]; at++) {
        drawn.append(drawPiece(texts[at], styles[at], hrefs[at], labels[at]));
      }
    }
    return line;
  }
}

// For each cell of a column, whether it has a word. Any part of its `words` matches. What else it
// shows, such as a number or "#2", matches only as a whole word, and a locator only from its "@".
function cellsHaving({ words, starts, pieces }, word) {
  const path = /^@./.test(word) && `attempts/${word.slice(1).toUpperCase()}`;
  const pieceHas = (at) => {
    if (path && pieces.hrefs[at].includes(path)) return true;
    const text = pieces.texts[at].toLowerCase();
    return text.includes(word) && text.split(" ").includes(word);
  };
  // These are all that a cell with `words` adds to them, and to look at its pieces doubles the time.
  const isBeyondWords = /[@#…]/.test(word);
  return words.map((own, cell) => {
    if (own.toLowerCase().includes(word)) return true;
    if (own && !isBeyondWords) return false;
    for (let at = starts[cell]; at < starts[cell + 1]; at++) if (pieceHas(at)) return true;
    return false;
  });
}

function drawPiece(text, style, href, label) {
  const piece = document.createElement(href ? "a" : "span");
  if (style) piece.className = style;
  if (href) piece.setAttribute("href", href);
  if (label) piece.title = label;
  if (label && !text) piece.ariaLabel = label;
  if (label && !text && !href) piece.role = "img";
  piece.textContent = text;
  return piece;
}

async function loadRows(src) {
  const { rows } = await runScript(src);
  if (!rows) throw new Error(`${src} gave no rows`);
  return rows;
}

// Called by a list's script.
function takeRows(json) {
  document.currentScript.rows = new Rows(JSON.parse(json));
}
