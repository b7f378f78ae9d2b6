// Adds to the scatter charts that the server drew: a tooltip, and arrow keys between the points.
"use strict";

const PLOT_KEY_STEPS = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1 };
const PLOT_TIP_GAP = 4;

function showPlotTip(plot, point) {
  hidePlotTip(plot);
  const tip = plot.appendChild(document.createElement("div"));
  Object.assign(tip, { className: "plot-tip", textContent: point.getAttribute("aria-label") });
  tip.setAttribute("aria-hidden", "true");
  const [frame, mark] = [plot, point].map((each) => each.getBoundingClientRect());
  const centred = mark.left + mark.width / 2 - frame.left - tip.offsetWidth / 2;
  const above = mark.top - frame.top - tip.offsetHeight - PLOT_TIP_GAP;
  tip.style.left = `${Math.max(0, Math.min(centred, frame.width - tip.offsetWidth))}px`;
  tip.style.top = `${above >= 0 ? above : mark.bottom - frame.top + PLOT_TIP_GAP}px`;
}

function hidePlotTip(plot) {
  plot.querySelector(".plot-tip")?.remove();
}

// A chart is one stop for Tab, however many points it has.
function makePlotTabStop(points, chosen) {
  for (const point of points) point.setAttribute("tabindex", point === chosen ? 0 : -1);
}

function movePlotFocus(event, points) {
  const at = points.indexOf(event.target);
  const ends = { Home: 0, End: points.length - 1 };
  const next = points[ends[event.key] ?? at + PLOT_KEY_STEPS[event.key]];
  if (!next || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  next.focus();
}

function enlivenPlot(plot) {
  const across = (point) => parseFloat(point.parentNode.getAttribute("x"));
  const points = [...plot.querySelectorAll(".point")].sort((a, b) => across(a) - across(b));
  makePlotTabStop(points, points[0]);
  for (const point of points) {
    // The browser's own tooltip would come on top of ours.
    const title = point.querySelector("title");
    point.setAttribute("aria-label", title.textContent);
    title.remove();
    point.addEventListener("pointerenter", () => showPlotTip(plot, point));
    point.addEventListener("pointerleave", () => hidePlotTip(plot));
  }
  plot.addEventListener("focusin", ({ target }) => {
    makePlotTabStop(points, target);
    showPlotTip(plot, target);
  });
  plot.addEventListener("focusout", () => hidePlotTip(plot));
  plot.addEventListener("keydown", (event) => {
    if (event.key === "Escape") hidePlotTip(plot);
    else movePlotFocus(event, points);
  });
}

addEventListener("drawn", () => {
  document.querySelectorAll(".plot:has(.point > title)").forEach(enlivenPlot);
});
