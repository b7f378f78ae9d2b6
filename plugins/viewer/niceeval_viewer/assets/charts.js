// Scatter charts, drawn by Chart.js, which only a page that has one loads.
"use strict";

const SERIES_COLOURS = ["var(--accent)", "#0f9ba8", "#d9822b", "#d2559a", "#6f9a2a", "#8a7f72"];
const POINT_SHAPES = ["circle", "rectRot", "rect", "triangle", "rectRounded"];
const MOST_LABELS = 16;
const DAY = 86400;
const TIME_STEPS = [1, 5, 15, 60, 300, 900, 3600, 3 * 3600, 6 * 3600, 12 * 3600];
let chartLibrary;

function loadChartLibrary() {
  chartLibrary ??= new Promise((onload) => {
    const src = `${document.body.dataset.root}assets/chart.umd.min.js`;
    document.head.append(Object.assign(document.createElement("script"), { src, onload }));
  });
  return chartLibrary;
}

// A canvas knows neither var() nor light-dark().
function resolved(colour) {
  const probe = document.body.appendChild(document.createElement("span"));
  probe.style.color = colour;
  const found = getComputedStyle(probe).color;
  probe.remove();
  return found;
}

// Round times of the reader's own clock, where a linear scale would pick round Unix seconds.
function timeTicks({ min, max }) {
  const rough = (max - min) / 6;
  const step = TIME_STEPS.find((each) => each >= rough) ?? Math.ceil(rough / DAY) * DAY;
  const offset = new Date(min * 1000).getTimezoneOffset() * 60;
  const first = Math.ceil((min - offset) / step) * step + offset;
  const length = Math.floor((max - first) / step) + 1;
  return Array.from({ length }, (_, at) => ({ value: first + at * step }));
}

function tickText(value, unit, range) {
  const language = document.documentElement.lang;
  const number = (size) => size.toLocaleString(language, { maximumSignificantDigits: 6 });
  if (unit === "time") {
    const day = range > 3600 ? { month: "short", day: "numeric" } : { second: "2-digit" };
    const hour = range > 3 * DAY ? {} : { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
    return new Date(value * 1000).toLocaleString(language, { ...day, ...hour });
  }
  if (unit === "percent") return `${number(value * 100)}%`;
  if (unit === "usd" && /^-?\d+\.\d$/.test(number(value))) return `$${number(value)}0`;
  return unit === "usd" ? `$${number(value)}` : number(value) + (unit === "seconds" ? "s" : "");
}

function scale({ label, unit }, values) {
  const low = values.reduce((a, b) => Math.min(a, b), Infinity);
  const high = values.reduce((a, b) => Math.max(a, b), -Infinity);
  const margin = Math.max(2, (high - low) * 0.04);
  let ends = { beginAtZero: unit !== "number", grace: "12%", suggestedMin: low, suggestedMax: high };
  if (unit === "time") {
    const afterBuildTicks = (axis) => (axis.ticks = timeTicks(axis));
    ends = { min: low - margin, max: high + margin, afterBuildTicks };
  }
  if (unit === "percent" && low >= 0 && high <= 1) ends = { min: 0, max: 1 };
  return {
    ...ends,
    type: "linear",
    title: { display: Boolean(label), text: label },
    border: { display: false },
    grid: { color: resolved("var(--border)") },
    ticks: {
      maxTicksLimit: 6,
      maxRotation: 0,
      callback: (value) => tickText(value, unit, high - low),
    },
  };
}

function* drawnPoints(chart) {
  for (const meta of chart.getSortedVisibleDatasetMetas()) {
    const { data, borderColor } = chart.data.datasets[meta.index];
    yield* data.map((point, at) => [point, meta.data[at], borderColor]);
  }
}

const intervals = {
  id: "intervals",
  beforeDatasetsDraw(chart) {
    const pen = chart.ctx;
    pen.save();
    for (const [point, { x }, colour] of drawnPoints(chart)) {
      if (!point.interval) continue;
      const [low, high] = point.interval.map((end) => chart.scales.y.getPixelForValue(end));
      Object.assign(pen, { strokeStyle: colour, globalAlpha: 0.5, lineWidth: 1.5 });
      pen.stroke(new Path2D(`M${x - 4} ${low}h8m-4 0V${high}m-4 0h8`));
    }
    pen.restore();
  },
};

// Each name goes where it covers no other. One that fits nowhere is left to the tooltip.
const names = {
  id: "names",
  afterDatasetsDraw(chart) {
    const [pen, { left, right }] = [chart.ctx, chart.chartArea];
    const taken = [...drawnPoints(chart)].map(([, { x, y }]) => [x - 6, y, 12]);
    const isFree = ([x, y, width]) =>
      x >= left && x + width <= right && y > 6 &&
      taken.every(([x2, y2, width2]) => Math.abs(y - y2) > 12 || x > x2 + width2 || x2 > x + width);
    pen.save();
    pen.font = `12px ${Chart.defaults.font.family}`;
    Object.assign(pen, { fillStyle: resolved("var(--text)"), textBaseline: "middle" });
    Object.assign(pen, { strokeStyle: resolved("var(--surface)"), lineWidth: 4, lineJoin: "round" });
    for (const [{ label }, { x, y }] of drawnPoints(chart)) {
      const { width } = pen.measureText(label);
      const sides = [x + 10, x - 10 - width];
      const places = [0, 14, -14, 28].flatMap((down) => sides.map((at) => [at, y + down, width]));
      const place = places.find(isFree);
      if (!place) continue;
      taken.push(place);
      pen.strokeText(label, place[0], place[1]);
      pen.fillText(label, place[0], place[1]);
    }
    pen.restore();
  },
};

function drawChart(canvas) {
  const { series, connected, x, y } = JSON.parse(canvas.dataset.chart);
  const points = series.flatMap(([, own]) => own);
  const datasets = series.map(([label, data], at) => {
    const colour = resolved(SERIES_COLOURS[at % SERIES_COLOURS.length]);
    const pointStyle = POINT_SHAPES[at % POINT_SHAPES.length];
    return { label, data, pointStyle, borderColor: colour, backgroundColor: colour, clip: false };
  });
  const callbacks = {
    title: ([{ dataset, raw }]) => [dataset.label, raw.label].filter(Boolean),
    label: ({ raw }) => [`${x.label} ${raw.text.x}`.trim(), `${y.label} ${raw.text.y}`.trim()],
  };
  new Chart(canvas, {
    type: "scatter",
    data: { datasets },
    plugins: connected || points.length > MOST_LABELS ? [intervals] : [intervals, names],
    options: {
      animation: false,
      maintainAspectRatio: false,
      showLine: connected,
      elements: { point: { radius: 4.5, hoverRadius: 6, hitRadius: 8 }, line: { borderWidth: 2 } },
      scales: {
        x: scale(x, points.map((point) => point.x)),
        y: scale(y, points.flatMap((point) => [point.y, ...(point.interval ?? [])])),
      },
      plugins: {
        tooltip: { callbacks, displayColors: false },
        legend: {
          display: series.some(([label]) => label),
          position: "bottom",
          labels: { usePointStyle: true, boxHeight: 7 },
        },
      },
    },
  });
}

async function drawCharts() {
  if (!document.querySelector("canvas")) return;
  if (!window.Chart) await loadChartLibrary();
  Object.values(Chart.instances).forEach((chart) => chart.destroy());
  Chart.defaults.color = resolved("var(--muted)");
  Chart.defaults.font.family = getComputedStyle(document.body).fontFamily;
  document.querySelectorAll("canvas").forEach(drawChart);
}

addEventListener("drawn", drawCharts);
