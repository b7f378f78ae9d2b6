// Fills the page of two attempts from one piece for each. side_by_side_piece.html says what a piece holds.
"use strict";

const SIDE_LETTERS = { left: "A", right: "B" };

// Called by a piece's script.
function takeAttemptPiece(html) {
  document.currentScript.piece = html;
}

function sidesProblem(kind, locator) {
  const words = document.getElementById("sides-problem").dataset[kind];
  return new Error(words.replace("{locator}", () => locator));
}

async function loadSide(name) {
  const given = new URLSearchParams(location.search).get(name)?.trim();
  if (!given) throw sidesProblem("unnamed");
  const locator = given.replace(/^@/, "").toUpperCase();
  if (!/^[0-9A-Z]{13}$/.test(locator)) throw sidesProblem("malformed", given.slice(0, 60));
  const script = await runScript(`${locator}.js`);
  if (!script.piece) throw sidesProblem("absent", `@${locator}`);
  // The server has escaped all that an agent wrote, as it does for a page.
  const { content } = Object.assign(document.createElement("template"), { innerHTML: script.piece });
  keepIdsApart(content, name);
  const parts = Object.fromEntries([...content.children].map((part) => [part.dataset.part, part]));
  return { name, locator, parts, about: parts.heading.dataset };
}

// Both sides may have changed the same file, and a link must lead to its own side's diff.
function keepIdsApart(piece, side) {
  for (const element of piece.querySelectorAll("[id]")) element.id = `${side}-${element.id}`;
  for (const link of piece.querySelectorAll("a[href^='#']")) {
    link.setAttribute("href", `#${side}-${link.getAttribute("href").slice(1)}`);
  }
}

// Pairs of the sides' rows, of which one may be missing. A key that repeats pairs up in order.
function pairsOfRows(sides, part) {
  const pairs = new Map();
  sides.forEach((side, at) => {
    const counts = new Map();
    for (const row of side.parts[part].children) {
      counts.set(row.dataset.key, (counts.get(row.dataset.key) ?? 0) + 1);
      const key = `${counts.get(row.dataset.key)} ${row.dataset.key}`;
      if (!pairs.has(key)) pairs.set(key, [null, null]);
      pairs.get(key)[at] = row;
    }
  });
  return [...pairs.values()].filter((pair) => pair.some((row) => row && !("empty" in row.dataset)));
}

const pairIsWhole = ([left, right]) => Boolean(left && right);
const pairAgrees = (pair) => pairIsWhole(pair) && pair[0].dataset.state === pair[1].dataset.state;
const pairIsUnmet = (pair) => pair.some((row) => row && "unmet" in row.dataset);
const dataOfPair = ([left, right]) => (left ?? right).dataset;

function sideElement(tag, className, textContent = "") {
  return Object.assign(document.createElement(tag), { className, textContent });
}

function drawSideCell(side, part, row) {
  const cell = sideElement("div", `side ${side.name}`);
  const label = sideElement("span", "side-label");
  label.append(sideElement("b", "", SIDE_LETTERS[side.name]), sideElement("span", "", side.about.name));
  cell.append(label, row ?? sideElement("p", "muted absent", side.parts[part].dataset.absent));
  return cell;
}

// `remark` may give words to put above a pair, after its label.
function drawPairs(sides, part, pairs, { into = part, remark = () => "" } = {}) {
  const holder = document.querySelector(`[data-rows="${into}"]`);
  for (const pair of pairs) {
    const row = sideElement("div", "side-pair");
    const label = [dataOfPair(pair).label, remark(pair)].filter(Boolean).join(" · ");
    if (label) row.append(sideElement("span", "pair-label", label));
    row.append(...sides.map((side, at) => drawSideCell(side, part, pair[at])));
    holder.append(row);
  }
  holder.hidden = !pairs.length;
}

// Checks or tests: first what differs, then what is unmet, then what only one side has.
function drawFindings(sides, part) {
  const differs = (pair) => pairIsWhole(pair) && !pairAgrees(pair);
  const isQuiet = (pair) => pairAgrees(pair) && !pairIsUnmet(pair);
  const pairs = pairsOfRows(sides, part);
  const telling = pairs.filter((pair) => !isQuiet(pair));
  telling.sort((a, b) => differs(b) - differs(a) || pairIsUnmet(b) - pairIsUnmet(a));
  const words = document.getElementById("sides").dataset;
  drawPairs(sides, part, telling, { remark: (pair) => differs(pair) && words.differs });

  const quiet = pairs.filter(isQuiet);
  drawPairs(sides, part, quiet, { into: `agreeing-${part}` });
  const fold = document.getElementById(`agreeing-${part}`);
  const summary = fold.querySelector("summary");
  summary.textContent = summary.dataset.words.replace("{count}", quiet.length);
  fold.hidden = !quiet.length;
  document.getElementById(part).hidden = !pairs.length;
  document.querySelector(`.sections [href="#${part}"]`).hidden = !pairs.length;
}

function drawSides(sides) {
  const [left, right] = sides;
  const page = document.getElementById("sides");
  for (const part of ["heading", "facts", "caveats", "conversation"]) {
    drawPairs(sides, part, pairsOfRows(sides, part));
  }
  drawFindings(sides, "checks");
  drawFindings(sides, "tests");
  const files = pairsOfRows(sides, "files");
  files.sort((a, b) => (dataOfPair(a).key < dataOfPair(b).key ? -1 : 1));
  drawPairs(sides, "files", files, { remark: (pair) => pairAgrees(pair) && page.dataset.same });
  drawPairs(sides, "identity", pairsOfRows(sides, "identity").filter((pair) => !pairAgrees(pair)));

  document.getElementById("other-evals").hidden = left.about.eval === right.about.eval;
  document.getElementById("same-attempt").hidden = left.about.locator !== right.about.locator;
  const href = `?left=${right.locator}&right=${left.locator}`;
  Object.assign(document.getElementById("swap-sides"), { href, hidden: false });
  document.title = `${left.about.eval} · ${document.title}`;
  page.hidden = false;
}

async function showSideBySide() {
  const loads = await Promise.allSettled(Object.keys(SIDE_LETTERS).map(loadSide));
  const problems = new Set(loads.flatMap((load) => load.reason?.message ?? []));
  if (problems.size) {
    const textContent = [...problems].join("\n");
    Object.assign(document.getElementById("sides-problem"), { textContent, hidden: false });
    return;
  }
  drawSides(loads.map((load) => load.value));
  // What the address points at was not there when the browser looked for it.
  if (location.hash) location.replace(location.hash);
}

if (document.getElementById("sides")) addEventListener("drawn", showSideBySide, { once: true });
