// Starts the other scripts. Each listens for "drawn", which comes again after a live update.
"use strict";

function announceDrawn() {
  dispatchEvent(new Event("drawn"));
}

document.getElementById("scheme").onclick = switchScheme;
announceDrawn();
