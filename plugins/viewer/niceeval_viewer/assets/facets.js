// The facets of a list: a chip for each verdict, a menu for each other facet, and what is chosen.
"use strict";

const MOST_OPTIONS = 50;
const OPTIONS_WITHOUT_SEARCH = 10;

function withCount(count) {
  return count.toLocaleString("en");
}

// `matching` are the rows that the text keeps. A facet's counts heed all other facets but itself.
function drawFacets(list, rows, choices, matching) {
  const countsOf = (name) => {
    const others = [...choices.facets].filter(([other]) => other !== name);
    return rows.counts(rows.within(matching, others), name);
  };
  const chips = list.querySelectorAll(".chip");
  const verdicts = chips.length && countsOf("verdict");
  for (const chip of chips) {
    chip.ariaPressed = choices.facets.get("verdict").includes(chip.value);
    chip.dataset.count = withCount(verdicts.get(chip.value) ?? 0);
  }
  for (const menu of list.querySelectorAll(".facet")) {
    const name = menu.dataset.name;
    const chosen = choices.facets.get(name);
    const { sets = [], words = [] } = rows.facets.get(name) ?? {};
    menu.hidden = sets.length < 2 && !chosen.length;
    menu.classList.toggle("in-use", chosen.length > 0);
    if (!menu.hidden) drawOptions(menu, countsOf(name), new Map(words), chosen);
  }
  drawChosen(list, rows, choices);
}

function drawOptions(menu, counts, words, chosen) {
  const search = menu.querySelector("input[type=text]");
  search.hidden = counts.size <= OPTIONS_WITHOUT_SEARCH;
  const wanted = search.value.toLowerCase();
  const fits = (value) => `${value} ${words.get(value)}`.toLowerCase().includes(wanted);
  const values = [...counts.keys()].filter((it) => (counts.get(it) || chosen.includes(it)) && fits(it));
  values.sort((a, b) => counts.get(b) - counts.get(a) || inWordOrder(a, b));
  const options = values.slice(0, MOST_OPTIONS).map((value) => {
    const label = Object.assign(document.createElement("label"), { title: value });
    const box = Object.assign(document.createElement("input"), { type: "checkbox", value });
    Object.assign(box, { id: `${menu.id}-${value}`, checked: chosen.includes(value) });
    label.append(box, drawPiece(words.get(value)), drawPiece(withCount(counts.get(value)), "tally"));
    return label;
  });
  menu.querySelector(".options").replaceChildren(...options);
  const more = menu.querySelector("p");
  more.hidden = values.length === options.length;
  more.textContent = more.dataset.words.replace("{count}", withCount(values.length - options.length));
}

// It also names a value from the address that no row has any longer, which explains an empty list.
function drawChosen(list, rows, choices) {
  const line = list.querySelector(".chosen");
  if (!line) return;
  const tags = [...choices.facets].flatMap(([name, values]) => {
    const title = list.querySelector(`.facet[data-name=${name}] summary`)?.textContent;
    const words = new Map(values.length ? rows.facets.get(name)?.words : []);
    const shown = values.map((value) => words.get(value) ?? value);
    return shown.map((word) => drawPiece(title ? `${title}: ${word}` : word, "tag"));
  });
  line.firstElementChild.replaceChildren(...tags);
  line.hidden = !tags.length;
}

function closeMenusBut(element) {
  for (const menu of document.querySelectorAll(".facet[open]")) menu.open = menu.contains(element);
}

addEventListener("pointerdown", (event) => closeMenusBut(event.target));
addEventListener("focusin", (event) => closeMenusBut(event.target));
addEventListener("keydown", (event) => {
  const menu = event.key === "Escape" && event.target.closest(".facet[open]");
  if (!menu) return;
  menu.open = false;
  menu.querySelector("summary").focus();
});
