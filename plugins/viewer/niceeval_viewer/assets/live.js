// Keeps a page up to date while `niceeval view` serves it, and says so whenever it is not.
"use strict";

const POLL_MILLISECONDS = 1000;
const PATIENCE_MILLISECONDS = 10_000;

class Follower {
  constructor() {
    this.light = document.getElementById("live");
    this.revision = document.body.dataset.revision;
    this.server = null;
    this.restUntil = 0;
    this.warning = null;
    this.isComposing = this.isPressing = false;
    addEventListener("compositionstart", () => (this.isComposing = true));
    addEventListener("compositionend", () => (this.isComposing = false));
    addEventListener("pointerdown", ({ button }) => (this.isPressing = button === 0));
    for (const end of ["pointerup", "pointercancel", "blur"]) {
      addEventListener(end, () => (this.isPressing = false));
    }
  }

  async follow() {
    let pause = POLL_MILLISECONDS;
    try {
      const start = performance.now();
      const signal = AbortSignal.timeout(PATIENCE_MILLISECONDS);
      const answer = await fetch(`${document.body.dataset.root}revision.txt`, { signal });
      const server = answer.headers.get("Niceeval-Live");
      if (!server && !this.server) return; // An export on a static host.
      if (!server || !answer.ok) throw new Error("the server has gone");
      // A project of many files is slow to check, and a run needs the machine more.
      pause += 3 * (performance.now() - start);
      if (this.server && server !== this.server) this.revision = null;
      this.server = server;
      document.documentElement.toggleAttribute("data-live", true);
      if ((await answer.text()) === this.revision) this.say("on");
      else await this.catchUp();
    } catch {
      document.documentElement.toggleAttribute("data-live", false);
      this.say("off");
      pause = 3 * POLL_MILLISECONDS;
    }
    setTimeout(() => this.follow(), pause);
  }

  async catchUp() {
    // Not at once, or the light would flicker with each result of a run.
    this.warning ??= setTimeout(() => this.say("behind"), POLL_MILLISECONDS);
    const start = performance.now();
    if (document.hidden || start < this.restUntil || this.isInUse()) return;
    const answer = await fetch(location.pathname);
    // The page of an error is shown like any other, since the old figures no longer hold.
    const fresh = new DOMParser().parseFromString(await answer.text(), "text/html");
    if (!fresh.getElementById("main")) throw new Error("the answer is no page");
    while (this.isInUse()) await new Promise((resolve) => setTimeout(resolve, 100));
    this.revision = fresh.body.dataset.revision;
    redrawFrom(fresh);
    this.say("on");
    this.restUntil = performance.now() + 3 * (performance.now() - start);
  }

  // Replacing the page would break off a click, a drag, an open menu or a half-typed character.
  isInUse() {
    const isChoosing = CSS.supports("selector(:open)") && document.querySelector("select:open");
    return this.isComposing || this.isPressing || isChoosing;
  }

  say(state) {
    clearTimeout(this.warning);
    this.warning = null;
    const className = { on: "passed", behind: "stale", off: "errored" }[state];
    if (this.light.className === className) return;
    Object.assign(this.light, { className, textContent: this.light.dataset[state] });
  }
}

function redrawFrom(fresh) {
  const place = new ReadersPlace();
  document.title = fresh.title;
  document.body.dataset.revision = fresh.body.dataset.revision;
  for (const part of ["tabs", "main"]) {
    document.getElementById(part).replaceWith(fresh.getElementById(part));
  }
  announceDrawn();
  place.restore();
  reloadTheme();
}

// An edited report may have other colours. The old sheet stays until the new one is there.
function reloadTheme() {
  const sheets = [...document.querySelectorAll('link[href*="assets/theme.css"]')];
  const fresh = sheets.at(-1).cloneNode();
  fresh.href = `${fresh.href.split("?")[0]}?${document.body.dataset.revision}`;
  fresh.onload = () => sheets.forEach((sheet) => sheet.remove());
  sheets.at(-1).after(fresh);
}

if (location.protocol !== "file:" && "follows" in document.body.dataset) {
  addEventListener("drawn", () => new Follower().follow(), { once: true });
}
