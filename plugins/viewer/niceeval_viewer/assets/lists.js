// Filtering and sorting. The choices live in the address, so a link or a reload keeps them.
"use strict";

const inWordOrder = new Intl.Collator(undefined, { numeric: true }).compare;

function compareCells(left, right, direction) {
  if (!("value" in left.dataset || "value" in right.dataset)) {
    return direction * inWordOrder(left.textContent.trim(), right.textContent.trim());
  }
  const [a, b] = [left, right].map((cell) => parseFloat(cell.dataset.value));
  // What is unknown comes last, whichever way the rest goes.
  return isNaN(a) || isNaN(b) ? isNaN(a) - isNaN(b) : direction * (a - b);
}

function setUpList(list, position) {
  // Counted among lists alone, because warnings above them come and go during a run.
  const name = `list${position + 1}`;
  const table = list.querySelector("table");
  const rows = [...table.tBodies[0].rows];
  const heads = [...table.tHead.rows[0].cells];
  const input = list.querySelector("input");
  const chips = [...list.querySelectorAll(".chip")];
  const given = new URLSearchParams(location.search);
  const [text, state, sort] = ["text", "state", "sort"].map((key) => given.get(`${name}-${key}`));
  // `sort` counts columns from 1, and is negative for a descending order.
  const chosen = { text: text ?? "", state: state ?? "", sort: Number(sort) || 0 };

  function filter() {
    const words = input ? chosen.text.toLowerCase().split(/\s+/) : [];
    const wanted = chips.find((chip) => chip.value === chosen.state);
    for (const row of rows) {
      const shown = [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase();
      const hasState = !wanted || row.dataset.states.split(" ").includes(wanted.value);
      row.hidden = !hasState || !words.every((word) => shown.includes(word));
    }
    for (const chip of chips) chip.ariaPressed = chip === wanted;
    list.querySelector(".nothing").hidden = rows.some((row) => !row.hidden);
  }

  function order() {
    const [at, direction] = [Math.abs(chosen.sort) - 1, Math.sign(chosen.sort)];
    for (const head of heads) head.removeAttribute("aria-sort");
    heads[at]?.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
    const byColumn = (a, b) => compareCells(a.cells[at], b.cells[at], direction);
    table.tBodies[0].append(...(heads[at] ? rows.toSorted(byColumn) : rows));
  }

  function choose(key, value) {
    chosen[key] = value;
    (key === "sort" ? order : filter)();
    const address = new URL(location);
    if (value) address.searchParams.set(`${name}-${key}`, value);
    else address.searchParams.delete(`${name}-${key}`);
    history.replaceState(null, "", address);
  }

  if (input) {
    input.id = `${name}-filter`;
    input.value = chosen.text;
    input.oninput = () => choose("text", input.value);
  }
  for (const chip of chips) {
    chip.id = `${name}-${chip.value}`;
    chip.onclick = () => choose("state", chosen.state === chip.value ? "" : chip.value);
  }
  heads.forEach((head, at) => {
    const column = at + 1;
    const next = () => (chosen.sort === column ? -column : chosen.sort === -column ? 0 : column);
    head.querySelector("button")?.addEventListener("click", () => choose("sort", next()));
  });
  filter();
  if (chosen.sort) order();
}

function stepThroughRows(step) {
  const rows = [...document.querySelectorAll("tbody tr:not([hidden]):has(a)")];
  rows[rows.indexOf(document.activeElement.closest("tr")) + step]?.querySelector("a").focus();
}

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input, select")) {
    if (event.key === "Enter" && !event.isComposing && event.target.matches("input")) {
      event.preventDefault();
      event.target.closest(".list").querySelector("tbody tr:not([hidden]) a")?.focus();
    }
  } else if (event.key === "/") {
    const near = event.target.closest(".list")?.querySelector("input");
    const input = near ?? document.querySelector(".list input");
    if (input) event.preventDefault();
    input?.focus();
  } else if (event.key === "j" || event.key === "k") {
    stepThroughRows(event.key === "j" ? 1 : -1);
  }
});

addEventListener("drawn", () => document.querySelectorAll(".list").forEach(setUpList));
