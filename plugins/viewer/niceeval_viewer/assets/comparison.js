// The pickers of a comparison, and the page that stands for one which a static site lacks.
"use strict";

const comparisonPickers = () => [...document.querySelectorAll(".pickers select")];

// Says that the picker names another side than the page below it shows.
function markPickAsPending(isPending) {
  const hint = document.getElementById("picker-hint");
  hint.textContent = isPending ? hint.dataset.words : "";
  document.querySelector(".comparison").classList.toggle("pending", isPending);
}

function resetPicker(select) {
  select.selectedIndex = [...select.options].findIndex((option) => option.defaultSelected);
  markPickAsPending(false);
}

// The fragment carries the focus to the next page, and back to this one.
function followPicker(select) {
  history.replaceState(history.state, "", `#${select.id}`);
  location.assign(`${select.value}#${select.id}`);
}

// A key changes a closed menu at once, and so only Enter follows such a change.
function setUpPicker(select) {
  let isKeyDown = false;
  const hasMoved = () => !select.selectedOptions[0].defaultSelected;
  const noteKey = () => {
    isKeyDown = true;
    setTimeout(() => (isKeyDown = false));
  };
  select.onkeypress = noteKey;
  select.onkeydown = (event) => {
    if (event.key === "Enter" && hasMoved()) {
      event.preventDefault();
      followPicker(select);
    } else if (event.key === "Escape") {
      resetPicker(select);
    } else if (event.key !== "Enter") {
      noteKey();
    }
  };
  select.onchange = () => {
    markPickAsPending(isKeyDown && hasMoved());
    if (!isKeyDown && hasMoved()) followPicker(select);
  };
  select.onblur = () => resetPicker(select);
  select.disabled = false;
}

// After Back, a browser shows the menus as they were left.
addEventListener("pageshow", () => {
  for (const select of comparisonPickers()) {
    resetPicker(select);
    if (location.hash === `#${select.id}`) select.focus({ preventScroll: true });
  }
});

const COMPARISON_NAME = /^([a-z0-9-]+)_([a-z0-9-]+)(?:(?:\/([a-z0-9-]+))?\/([a-z0-9-]+)(_lower)?)?$/;

// Its words all come from the page, so that an address cannot put a command before the reader.
function comparisonCommand(box, [, base, candidate, tag, metric, lower]) {
  const word = (kind, key, otherwise) => document.getElementById(`${kind}:${key}`)?.value ?? otherwise;
  let command = `niceeval compare ${word("side", base, "BASE")} ${word("side", candidate, "CANDIDATE")}`;
  if (metric && metric !== "pass") command += ` --metric ${word("metric", metric, "NAME")}`;
  if (lower) command += " --lower-is-better";
  return command + (tag ? ` --tag ${word("tag", tag, "TAG")}` : box.dataset.tags);
}

async function isBuiltOnRequest() {
  if (location.protocol === "file:") return false;
  const answer = await fetch(`${document.body.dataset.root}revision.txt`).catch(() => null);
  return answer?.headers.has("Niceeval-Live");
}

async function answerRequestedComparison(box) {
  const name = COMPARISON_NAME.exec(new URLSearchParams(location.search).get("view") ?? "");
  if (name) document.getElementById("command").textContent = comparisonCommand(box, name);
  if (name && (await isBuiltOnRequest())) location.replace(`${name[0]}.html${location.hash}`);
  else box.hidden = false;
}

addEventListener("drawn", () => {
  comparisonPickers().forEach(setUpPicker);
  const box = document.getElementById("on-request");
  if (box) answerRequestedComparison(box);
});
