// The pickers of the page that compares two runs.
"use strict";

addEventListener("drawn", () => {
  for (const select of document.querySelectorAll("select[data-leads]")) {
    select.onchange = () => location.assign(select.value);
  }
});
