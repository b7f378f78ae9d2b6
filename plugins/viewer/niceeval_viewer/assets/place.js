// What the reader has opened, scrolled to, typed and selected, so that a live update can keep it.
// Elements are known again by what they say and not by where they are, since blocks come and go.
"use strict";

const RESTORING_MILLISECONDS = 10_000;
const PLACE_PARTS = {
  folds: "details",
  fields: "input:is([type=search], [type=text])",
  landmarks: ".card, details, h2",
};

class ReadersPlace {
  static latest = null;

  constructor() {
    ReadersPlace.latest?.stopRestoring();
    ReadersPlace.latest = this;
    const all = [...document.querySelectorAll(":is(#tabs, #main) *, #tabs")];
    const notes = new ElementNotes();
    this.folds = notes.take(PLACE_PARTS.folds, (fold) => ({ open: fold.open }));
    this.fields = notes.take(PLACE_PARTS.fields, (field) => ({ value: field.value }));
    this.scrolled = all
      .filter((each) => each.scrollLeft || each.scrollTop)
      .map((each) => notes.of(each, { left: each.scrollLeft, top: each.scrollTop }));
    const focused = document.activeElement;
    const caret = [focused.selectionStart, focused.selectionEnd];
    this.focus = all.includes(focused) ? notes.of(focused, { caret }) : null;
    this.top = scrollY;
    this.landmarks = notes
      .take(PLACE_PARTS.landmarks, (each) => ({ box: each.getBoundingClientRect() }))
      .filter(({ box }) => box.height)
      .sort((one, other) => Math.abs(one.box.top) - Math.abs(other.box.top));
    this.selection = noteSelection();
  }

  // Scripts may draw later, when their data has come. So this goes on until the reader acts.
  restore() {
    this.restoreOnce();
    this.observer = new MutationObserver(() => this.restoreOnce());
    this.observer.observe(document.getElementById("main"), { childList: true, subtree: true });
    this.listening = new AbortController();
    const options = { signal: this.listening.signal, capture: true, passive: true };
    for (const act of ["pointerdown", "pointermove", "keydown", "wheel", "input"]) {
      addEventListener(act, (event) => isTheReaders(event) && this.stopRestoring(), options);
    }
    setTimeout(() => this.stopRestoring(), RESTORING_MILLISECONDS);
  }

  stopRestoring() {
    this.observer?.disconnect();
    this.listening?.abort();
  }

  restoreOnce() {
    const notes = new ElementNotes();
    for (const [fold, { open }] of notes.find(this.folds)) fold.open = open;
    for (const [field, { value }] of notes.find(this.fields.splice(0))) {
      if (field.value === value) continue;
      field.value = value;
      field.dispatchEvent(new Event("input", { bubbles: true }));
    }
    for (const [each, { left, top }] of notes.find(this.scrolled)) each.scrollTo(left, top);
    this.restoreScroll(notes);
    if (this.focus && document.activeElement === document.body) this.restoreFocus(notes);
    if (this.selection) restoreSelection(this.selection);
    this.observer?.takeRecords();
  }

  restoreScroll(notes) {
    // Somebody who is at the top wants to see what appears there.
    const [landmark, note] = (this.top && notes.find(this.landmarks)[0]) || [];
    if (landmark) scrollBy(0, landmark.getBoundingClientRect().top - note.box.top);
    else scrollTo(scrollX, this.top);
  }

  restoreFocus(notes) {
    for (const [control, { caret }] of notes.find([this.focus])) {
      control.focus({ preventScroll: true });
      if (Number.isInteger(caret[0])) control.setSelectionRange(...caret);
    }
  }
}

function isTheReaders(event) {
  return event.isTrusted && (event.type !== "pointermove" || event.buttons > 0);
}

// Names for the elements of the page as it is now, by which to find them in its next version.
class ElementNotes {
  constructor() {
    this.namesByTag = new Map();
    this.titles = new Map();
  }

  take(selector, stateOf) {
    const elements = document.getElementById("main").querySelectorAll(selector);
    return [...elements].map((element) => this.of(element, stateOf(element)));
  }

  of(element, state) {
    return { ...state, tag: element.localName, ...this.named(element.localName).get(element) };
  }

  // Pairs of an element and its note, in the order of the notes. A count in a title may have
  // changed, so what has no exact match takes one that differs only in numbers.
  find(notes) {
    const found = new Map();
    const taken = new Set();
    for (const kind of ["exact", "loose"]) {
      const byName = new Map();
      for (const tag of new Set(notes.map((note) => note.tag))) {
        for (const [element, names] of this.named(tag)) byName.set(names[kind], element);
      }
      for (const note of notes) {
        const element = byName.get(note[kind]);
        if (!element || found.has(note) || taken.has(element)) continue;
        found.set(note, element);
        taken.add(element);
      }
    }
    return notes.filter((note) => found.has(note)).map((note) => [found.get(note), note]);
  }

  named(tag) {
    if (this.namesByTag.has(tag)) return this.namesByTag.get(tag);
    const counts = new Map();
    const numbered = (name) => `${name} #${counts.set(name, (counts.get(name) ?? 0) + 1).get(name)}`;
    const names = new Map();
    for (const element of document.querySelectorAll(`:is(#tabs, #main) ${tag}, ${tag}#tabs`)) {
      const row = element.closest("tr, li")?.querySelector("a[href]");
      const link = (element.matches("a") ? element : row)?.getAttribute("href");
      const words = `${this.titleOf(element.closest(".card"))} ${wordsOf(element)}`;
      // A block's own id is its position.
      const id = /^b\d+\b/.test(element.id) ? "" : element.id;
      names.set(element, {
        exact: numbered(`${tag} ${id || `${link} ${words}`}`),
        loose: numbered(`${tag} ~ ${id || `${link} ${words.replace(/[\d,.]+/g, "")}`}`),
      });
    }
    this.namesByTag.set(tag, names);
    return names;
  }

  titleOf(card) {
    if (!this.titles.has(card)) {
      this.titles.set(card, card?.querySelector("h2, h3, summary, th")?.textContent ?? "");
    }
    return this.titles.get(card);
  }
}

function wordsOf(element) {
  if (element.matches("details")) return element.querySelector("summary")?.textContent ?? "";
  if (element.matches("input, select")) return element.type === "checkbox" ? element.value : "";
  return element.matches("button, summary, h2") ? element.textContent : element.classList[0];
}

function textNodesSaying(text) {
  const walker = document.createTreeWalker(document.getElementById("main"), NodeFilter.SHOW_TEXT);
  const nodes = [];
  while (walker.nextNode()) if (walker.currentNode.data === text) nodes.push(walker.currentNode);
  return nodes;
}

// Each end of the selected text: the text that it is in, which of those alike, and how far in.
function noteSelection() {
  const { isCollapsed, anchorNode, anchorOffset, focusNode, focusOffset } = getSelection();
  if (isCollapsed || !(anchorNode instanceof Text && focusNode instanceof Text)) return null;
  const end = (node, offset) => [node.data, textNodesSaying(node.data).indexOf(node), offset];
  return [end(anchorNode, anchorOffset), end(focusNode, focusOffset)];
}

function restoreSelection(ends) {
  const [start, end] = ends.map(([text, index, offset]) => [textNodesSaying(text)[index], offset]);
  if (start[0] && end[0]) getSelection().setBaseAndExtent(...start, ...end);
}
