// Light or dark. This runs before the page is drawn, so that it never flashes the other one.
"use strict";

try {
  document.documentElement.dataset.scheme = localStorage.getItem("niceeval-scheme") ?? "";
} catch {
  // Storage may be forbidden. The system's choice then holds.
}

function switchScheme() {
  const page = document.documentElement.dataset;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  page.scheme = (page.scheme || system) === "dark" ? "light" : "dark";
  try {
    localStorage.setItem("niceeval-scheme", page.scheme === system ? "" : page.scheme);
  } catch {
    // The choice then lasts for this page only.
  }
}
