// Loading data as a script, since a page on disk may not fetch a file.
"use strict";

// Gives the script's element once it has run or has failed to load. The script leaves its data there.
function runScript(src) {
  return new Promise((resolve) => {
    const script = Object.assign(document.createElement("script"), { src });
    script.onload = script.onerror = () => {
      script.remove();
      resolve(script);
    };
    document.head.append(script);
  });
}
