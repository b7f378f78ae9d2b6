// Keeps a page up to date while `niceeval view` serves it.
"use strict";

const POLL_MILLISECONDS = 1000;

// In place, so that the reader keeps the scroll position and the focus.
async function refresh() {
  const html = await (await fetch(location.pathname)).text();
  const fresh = new DOMParser().parseFromString(html, "text/html");
  const { id, href, selectionStart, selectionEnd } = document.activeElement;
  const scrolled = [...document.querySelectorAll(".scroll")].map((each) => each.scrollLeft);
  const top = scrollY;
  for (const part of ["tabs", "main"]) {
    document.getElementById(part).replaceWith(fresh.getElementById(part));
  }
  announceDrawn();
  document.querySelectorAll(".scroll").forEach((each, at) => (each.scrollLeft = scrolled[at] ?? 0));
  scrollTo(scrollX, top);
  const focused = document.getElementById(id) ?? [...document.links].find((a) => a.href === href);
  focused?.focus({ preventScroll: true });
  focused?.setSelectionRange?.(selectionStart, selectionEnd);
}

async function follow(shown) {
  const light = document.getElementById("live");
  const say = (state, tone) => {
    if (light.className !== tone) Object.assign(light, { className: tone, textContent: state });
  };
  let pause = POLL_MILLISECONDS;
  try {
    const answer = await fetch(`${document.body.dataset.root}revision.txt`);
    if (!answer.headers.has("Niceeval-Live")) return;
    say(light.dataset.on, "passed");
    const revision = answer.ok ? await answer.text() : shown;
    if (revision !== shown && !document.hidden && !isBusy()) {
      const start = performance.now();
      await refresh();
      shown = revision;
      // A large record is slow to read, and the run that writes it needs the machine more.
      pause += 3 * (performance.now() - start);
    }
  } catch {
    say(light.dataset.off, "errored");
    pause *= 5;
  }
  setTimeout(follow, pause, shown);
}

let isComposing = false;
addEventListener("compositionstart", () => (isComposing = true));
addEventListener("compositionend", () => (isComposing = false));

function isBusy() {
  const isChoosing = CSS.supports("selector(:open)") && document.querySelector("select:open");
  return isComposing || isChoosing;
}

if (location.protocol !== "file:" && "follows" in document.body.dataset) {
  follow(document.body.dataset.revision);
}
