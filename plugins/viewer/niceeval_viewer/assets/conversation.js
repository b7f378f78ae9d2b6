// The tools of a conversation: its filter, "expand all", and jumps to failures and edits.
// A page may have several conversations, and gain more by script, so listeners are on the document.
"use strict";

const MOST_HIGHLIGHTS = 2000;
// The `details` that a filter opened, which close again when it changes.
const openedByFilter = new WeakSet();
const highlightsOfConversation = new Map();

function conversationPart(conversation, name) {
  return conversation.querySelector(`.conversation-tools [data-does="${name}"]`);
}

// What an entry itself says: not the page's labels, a folded text's opening, or nested entries.
function textsOfEntry(entry) {
  const texts = entry.querySelectorAll("pre, .searched");
  return [...texts].filter(
    (text) => text.closest(".entry") === entry && !text.closest(".fold > summary"),
  );
}

function* foldsAround(element, conversation) {
  // What is in a summary shows while its own `details` is closed.
  const start = element.closest("summary")?.parentElement.parentElement ?? element;
  for (let each = start; each !== conversation; each = each.parentElement) {
    if (each.matches("details")) yield each;
  }
}

function filterConversation(conversation) {
  const words = conversationPart(conversation, "filter").value.trim();
  for (const fold of conversation.querySelectorAll("details")) {
    if (openedByFilter.delete(fold)) fold.open = false;
  }
  for (const part of conversation.querySelectorAll(".entry, .turn")) part.hidden = Boolean(words);
  const pattern = new RegExp(words.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "gi");
  const entries = words ? [...conversation.querySelectorAll(".entry")] : [];
  const texts = entries.flatMap(textsOfEntry).filter((it) => it.textContent.search(pattern) >= 0);
  for (const text of texts) showMatchingText(text, conversation);
  highlightMatches(conversation, texts, pattern);

  const status = conversationPart(conversation, "status");
  const count = new Set(texts.map((text) => text.closest(".entry"))).size;
  const caveat = conversation.querySelector(".cut") ? ` ${status.dataset.cut}` : "";
  status.value = words ? status.dataset.found.replace("{count}", count) + caveat : "";
}

function showMatchingText(text, conversation) {
  for (let each = text; each !== conversation; each = each.parentElement) each.hidden = false;
  for (const fold of foldsAround(text, conversation)) {
    if (!fold.open) openedByFilter.add(fold);
    fold.open = true;
  }
}

function* rangesOfMatches(texts, pattern) {
  for (const text of texts) {
    const walker = document.createTreeWalker(text, NodeFilter.SHOW_TEXT);
    while (walker.nextNode()) {
      const node = walker.currentNode;
      for (const { 0: match, index } of node.data.matchAll(pattern)) {
        const ends = { startOffset: index, endOffset: index + match.length };
        yield new StaticRange({ startContainer: node, endContainer: node, ...ends });
      }
    }
  }
}

function highlightMatches(conversation, texts, pattern) {
  if (!CSS.highlights) return;
  const ranges = [];
  for (const range of rangesOfMatches(texts, pattern)) {
    if (ranges.push(range) === MOST_HIGHLIGHTS) break;
  }
  highlightsOfConversation.set(conversation, ranges);
  for (const each of highlightsOfConversation.keys()) {
    if (!each.isConnected) highlightsOfConversation.delete(each);
  }
  CSS.highlights.set("conversation", new Highlight(...[...highlightsOfConversation.values()].flat()));
}

function expandConversation(conversation, button) {
  const opens = button.textContent === button.dataset.expand;
  for (const fold of conversation.querySelectorAll("details")) {
    openedByFilter.delete(fold);
    fold.open = opens;
  }
  button.textContent = opens ? button.dataset.collapse : button.dataset.expand;
}

function revealEntry(entry, position = "") {
  const conversation = entry.closest(".conversation");
  if (entry.closest("[hidden]")) {
    conversationPart(conversation, "filter").value = "";
    filterConversation(conversation);
  }
  for (const fold of foldsAround(entry, conversation)) {
    openedByFilter.delete(fold);
    fold.open = true;
  }
  conversation.querySelector(".is-current")?.classList.remove("is-current");
  entry.classList.add("is-current");
  if (position) conversationPart(conversation, "status").value = position;
  // The tools stay at the top of the window, in as many rows as they need.
  const tools = conversation.querySelector(".conversation-tools");
  entry.style.scrollMarginTop = `${tools.offsetHeight}px`;
  entry.scrollIntoView();
}

// Goes to the first of these entries after the current one, and from the last to the first.
function jumpToNextEntry(conversation, entries) {
  const current = conversation.querySelector(".is-current");
  const follows = (entry) =>
    current?.compareDocumentPosition(entry) & Node.DOCUMENT_POSITION_FOLLOWING;
  const index = Math.max(0, entries.findIndex(follows));
  revealEntry(entries[index], `${index + 1} / ${entries.length}`);
}

function editsInConversation(conversation) {
  const file = conversationPart(conversation, "file").value;
  const edits = [...conversation.querySelectorAll("[data-edits]")];
  return edits.filter((entry) => !file || entry.dataset.edits.split(" ").includes(file));
}

function revealEntryAt(hash) {
  const entry = hash ? document.getElementById(hash.slice(1)) : null;
  if (entry?.matches(".conversation .entry")) revealEntry(entry);
}

document.addEventListener("input", ({ target }) => {
  const conversation = target.closest(".conversation");
  if (!conversation) return;
  if (target.dataset.does === "filter") filterConversation(conversation);
  if (target.dataset.does === "file") {
    conversation.querySelector(".is-current")?.classList.remove("is-current");
    jumpToNextEntry(conversation, editsInConversation(conversation));
  }
});

document.addEventListener("click", ({ target }) => {
  // A link to the address that the page already has brings no "hashchange".
  revealEntryAt(target.closest("a[href^='#']")?.hash);
  const button = target.closest(".conversation-tools button");
  const conversation = button?.closest(".conversation");
  if (button?.dataset.does === "expand") expandConversation(conversation, button);
  if (button?.dataset.does === "edit") jumpToNextEntry(conversation, editsInConversation(conversation));
  if (button?.dataset.does === "failure") {
    jumpToNextEntry(conversation, [...conversation.querySelectorAll("[data-failed]")]);
  }
});

addEventListener("hashchange", () => revealEntryAt(location.hash));
addEventListener("load", () => revealEntryAt(location.hash));
addEventListener("drawn", () => {
  for (const conversation of document.querySelectorAll(".conversation")) {
    if (conversationPart(conversation, "filter").value) filterConversation(conversation);
  }
});
