// Draws a report's charts on one time axis, which all of them zoom along together.

/**
 * @typedef {{kind: "heat", label: string, unit: string, column_s: number, columns: number[][]}} HeatRow
 * @typedef {{kind: "busy", label: string, column_s: number, busy: (number | null)[]}} BusyRow
 * @typedef {object} Data
 * @property {string} started_at
 * @property {number} duration_s
 * @property {number} lowest_ns
 * @property {number} bands_an_octave
 * @property {(HeatRow | BusyRow)[]} main
 * @property {[string, (HeatRow | BusyRow)[]][]} groups
 * @property {BusyRow[]} map
 * @property {[number, number, string][]} episodes Start, length and cause.
 * @property {[number, string][]} events
 *
 * @typedef {object} Chart
 * @property {() => number} height
 * @property {(pen: CanvasRenderingContext2D) => void} paint
 * @property {(x: number, y: number) => string} describe What a pixel shows.
 *
 * @typedef {{first: number, end: number, left: number, width: number}} Run Columns drawn as one.
 */

/** The room for labels, left of the plots. */
const GUTTER = 56;
/** In pixels. One slow I/O in a narrower cell is hard to see, and to point at. */
const NARROWEST_CELL = 3;
/** With more nodes, the map has no room for their names, and pointing at a row gives them. */
const NODES_NAMED = 40;
const DECADES_NS = [1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10];
const TICK_STEPS_S = [
  0.1, 0.25, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 10800, 21600, 86400,
];

/** @type {(id: string) => HTMLElement} */
const element = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
/** @type {Data} */
const data = JSON.parse(element("data").textContent ?? "");
const startMs = Date.parse(data.started_at);
/** @type {Map<HTMLCanvasElement, Chart>} */
const charts = new Map();
let view = { from: 0, to: data.duration_s };
/** @type {{from: number, to: number} | null} */
let dragged = null;

/** @type {(name: string) => string} */
const colour = (name) =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
/** @type {() => number} */
const plotWidth = () => element("charts").clientWidth - GUTTER;
/** @type {(seconds: number) => string} */
const utc = (seconds) =>
  new Date(startMs + Math.round(1000 * seconds)).toISOString().replace("T", " ");
/** @type {(band: number) => number} */
const bandNs = (band) => {
  const octave = Math.floor(band / data.bands_an_octave);
  return data.lowest_ns * 2 ** octave * (1 + band / data.bands_an_octave - octave);
};

/** @type {(ns: number) => string} */
function duration(ns) {
  const power = Math.min(3, Math.floor(Math.log10(ns) / 3 + 1e-9));
  return `${Number((ns / 1000 ** power).toPrecision(3))}${["ns", "µs", "ms", "s"][power]}`;
}

/** @type {() => (seconds: number) => number} */
function horizontal() {
  const perSecond = plotWidth() / (view.to - view.from);
  return (seconds) => Math.max(GUTTER, GUTTER + Math.round((seconds - view.from) * perSecond));
}

/** @type {(x: number) => number} */
const secondsAt = (x) =>
  view.from + Math.max(0, Math.min(1, (x - GUTTER) / plotWidth())) * (view.to - view.from);

/** Those in view. Painting and pointing both go by them. @type {(columnS: number) => Run[]} */
function runs(columnS) {
  const [x, found] = [horizontal(), /** @type {Run[]} */ ([])];
  const joined = Math.ceil((NARROWEST_CELL * (view.to - view.from)) / columnS / plotWidth());
  for (let first = Math.floor(view.from / columnS); first * columnS < view.to; first += joined) {
    const [end, left] = [first + joined, x(first * columnS)];
    found.push({ first, end, left, width: x(end * columnS) - left });
  }
  return found;
}

/** @type {(columnS: number, x: number) => Run | undefined} */
const runAt = (columnS, x) =>
  runs(columnS).find(({ left, width }) => left <= x && x < left + width);

/** @type {() => (share: number) => string} */
function heatScale() {
  const stops = colour("heat")
    .split(",")
    .map((hex) => [1, 3, 5].map((at) => Number.parseInt(hex.trim().slice(at, at + 2), 16)));
  return (share) => {
    const place = Math.min(share, 0.999) * (stops.length - 1);
    const [below, above] = stops.slice(Math.floor(place));
    return `rgb(${below.map((value, index) => Math.round(value + (above[index] - value) * (place % 1)))})`;
  };
}

/** @type {(pen: CanvasRenderingContext2D, text: string, y: number) => void} */
function gutterLabel(pen, text, y) {
  pen.fillStyle = colour("faint");
  pen.fillText(text, GUTTER - 6 - pen.measureText(text).width, y);
}

/** @type {(row: HeatRow, height: number) => Chart} */
function heatmap(row, height) {
  const used = row.columns.filter((column) => column.length > 0);
  const lowest = used.reduce((least, column) => Math.min(least, column[0]), Infinity);
  const highest = used.reduce((most, column) => Math.max(most, column[0] + column.length - 1), 0);
  // At least a decade and a half, so that there is a label.
  const margin = Math.max(2, Math.ceil((20 - highest + lowest) / 2));
  const [bottom, top] = [Math.max(0, lowest - margin), highest + margin];
  /** @type {(band: number) => number} */
  const y = (band) => Math.round(height * (1 - (band - bottom) / (top - bottom)));
  /** The count in each band. @type {(run: Run) => number[]} */
  const sums = ({ first, end }) => {
    const counts = new Array(top).fill(0);
    for (const column of row.columns.slice(first, end)) {
      for (let at = 1; at < column.length; at++) counts[column[0] + at - 1] += column[at];
    }
    return counts;
  };
  const isEmpty = () =>
    row.columns
      .slice(Math.floor(view.from / row.column_s), Math.ceil(view.to / row.column_s))
      .every((column) => column.length === 0);
  return {
    // An empty chart makes way for the one that shows the stall.
    height: () => (isEmpty() ? 20 : height),
    paint(pen) {
      if (isEmpty()) {
        pen.fillStyle = colour("faint");
        pen.fillText(`no ${row.unit}s in this time`, GUTTER + 6, 10);
        return;
      }
      const steps = height / (top - bottom) > 5 ? [1, 2, 5] : [1];
      for (const ns of DECADES_NS.flatMap((decade) => steps.map((step) => step * decade))) {
        const level = y(Math.log2(ns / data.lowest_ns) * data.bands_an_octave);
        if (level < 5 || level > height - 5) continue;
        gutterLabel(pen, duration(ns), level);
        pen.fillStyle = colour("rule");
        pen.fillRect(GUTTER, level, plotWidth(), 1);
      }
      const cells = runs(row.column_s).map((run) => ({ ...run, counts: sums(run) }));
      const most = cells.reduce((sofar, { counts }) => Math.max(sofar, ...counts), 2);
      const shade = heatScale();
      for (const { left, width, counts } of cells) {
        counts.forEach((count, band) => {
          if (count === 0) return;
          pen.fillStyle = shade(Math.log(count) / Math.log(most));
          pen.fillRect(left, y(band + 1), width, y(band) - y(band + 1));
        });
      }
    },
    describe(x, level) {
      const run = runAt(row.column_s, x);
      if (!run || isEmpty()) return "";
      const counts = sums(run);
      const band = counts.findIndex((_, band) => y(band + 1) <= level && level < y(band));
      if (band < 0) return "";
      const count = `${counts[band] || "no"} ${row.unit}${counts[band] === 1 ? "" : "s"}`;
      const length = duration(1e9 * row.column_s * (run.end - run.first));
      return `${count} took ${duration(bandNs(band))} to ${duration(bandNs(band + 1))}, in these ${length}`;
    },
  };
}

/** In percent. @type {(row: BusyRow, run: Run) => number | null} */
function meanBusy(row, { first, end }) {
  const known = row.busy.slice(first, end).filter((percent) => percent !== null);
  return known.length > 0 ? known.reduce((sum, percent) => sum + percent) / known.length : null;
}

/**
 * Calls `visit` with each run's mean, where that is known.
 * @type {(row: BusyRow, visit: (percent: number, left: number, width: number) => void) => void}
 */
function eachMean(row, visit) {
  for (const run of runs(row.column_s)) {
    const percent = meanBusy(row, run);
    if (percent !== null) visit(percent, run.left, run.width);
  }
}

/** @type {(row: BusyRow, x: number) => string} */
function busyAt(row, x) {
  const run = runAt(row.column_s, x);
  const percent = run ? meanBusy(row, run) : null;
  return percent === null ? "not measured" : `${Math.round(percent)}% busy`;
}

/** @type {(row: BusyRow, height: number) => Chart} */
function track(row, height) {
  return {
    height: () => height,
    paint(pen) {
      gutterLabel(pen, "100%", 6);
      gutterLabel(pen, "0", height - 6);
      const [fed, starved] = [colour("compute"), colour("storage")];
      eachMean(row, (percent, left, width) => {
        // Idle is a measurement, unlike a blank.
        const bar = Math.max(1, Math.round((height * percent) / 100));
        pen.fillStyle = percent < 70 ? starved : fed;
        pen.fillRect(left, height - bar, width, bar);
      });
    },
    describe: (x) => busyAt(row, x),
  };
}

/** @type {(rows: BusyRow[]) => Chart} */
function nodeMap(rows) {
  // A name has a line to itself, since any part of it may be all that sets it apart.
  const line = rows.length <= NODES_NAMED ? 14 : 0;
  const each = line + Math.max(2, Math.min(10, Math.floor(400 / rows.length)));
  return {
    height: () => each * rows.length,
    paint(pen) {
      const [starved, faint] = [colour("storage"), colour("faint")];
      rows.forEach((row, index) => {
        pen.fillStyle = faint;
        if (line > 0) pen.fillText(row.label, GUTTER + 4, each * index + 8, plotWidth() - 8);
        pen.fillStyle = starved;
        eachMean(row, (percent, left, width) => {
          pen.globalAlpha = 1 - percent / 100;
          pen.fillRect(left, each * index + line, width, each - line);
        });
        pen.globalAlpha = 1;
      });
    },
    describe(x, y) {
      const row = rows[Math.max(0, Math.min(rows.length - 1, Math.floor(y / each)))];
      return `${row.label}: ${busyAt(row, x)}`;
    },
  };
}

/** The stalls and the events, over the time axis. @type {() => Chart} */
function axis() {
  return {
    height: () => 40,
    paint(pen) {
      const x = horizontal();
      pen.clearRect(GUTTER, 16, plotWidth(), 24);
      gutterLabel(pen, "stalls", 9);
      for (const [start, length, cause] of data.episodes) {
        if (start + length < view.from) continue;
        const width = Math.max(1, x(start + length) - x(start));
        pen.fillStyle = colour(cause);
        pen.fillRect(x(start), 2, width, 14);
        pen.fillStyle = colour("page");
        if (width > 60) pen.fillText(cause, x(start) + 4, 9);
      }
      pen.fillStyle = colour("text");
      for (const [at] of data.events) if (at >= view.from) pen.fillText("▲", x(at) - 5, 19);
      const span = view.to - view.from;
      const step = TICK_STEPS_S.find((seconds) => (seconds / span) * plotWidth() > 90) ?? span / 4;
      pen.fillStyle = colour("faint");
      for (let tick = Math.ceil((startMs / 1000 + view.from) / step); ; tick++) {
        const seconds = tick * step - startMs / 1000;
        if (seconds > view.to) break;
        const text =
          step >= 10800 ? utc(seconds).slice(5, 16) : utc(seconds).slice(11, step < 1 ? 22 : 19);
        pen.fillRect(x(seconds), 16, 1, 6);
        if (x(seconds) + pen.measureText(text).width < GUTTER + plotWidth())
          pen.fillText(text, x(seconds), 31);
      }
    },
    describe(x) {
      const seconds = secondsAt(x);
      const near = (6 * (view.to - view.from)) / plotWidth();
      const stalls = data.episodes.filter(
        ([start, length]) => start <= seconds && seconds <= start + length,
      );
      const events = data.events.filter(([at]) => Math.abs(at - seconds) < near);
      return [
        ...stalls.map(([, length, cause]) => `${cause} stall of ${length.toFixed(1)}s`),
        ...events.map(([, text]) => text),
      ]
        .slice(0, 8)
        .join("\n");
    },
  };
}

/** @type {() => void} */
function draw() {
  const ratio = window.devicePixelRatio;
  for (const [canvas, chart] of charts) {
    if (canvas.closest("details")?.open === false) continue;
    const height = chart.height();
    canvas.style.height = `${height}px`;
    canvas.width = Math.round((GUTTER + plotWidth()) * ratio);
    canvas.height = Math.round(height * ratio);
    const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
    pen.scale(ratio, ratio);
    pen.font = "11px system-ui, sans-serif";
    pen.textBaseline = "middle";
    pen.fillStyle = colour("panel");
    pen.fillRect(GUTTER, 0, plotWidth(), height);
    chart.paint(pen);
    if (dragged) {
      const x = horizontal();
      pen.globalAlpha = 0.25;
      pen.fillStyle = colour("link");
      pen.fillRect(x(dragged.from), 0, x(dragged.to) - x(dragged.from), height);
    }
  }
  element("range").textContent =
    `${utc(view.from).slice(0, 21)} UTC, for ${(view.to - view.from).toFixed(1)}s`;
}

/** @type {(middle: number, length: number) => void} */
function show(middle, length) {
  const span = Math.min(data.duration_s, Math.max(length, data.main[0]?.column_s ?? 0.25));
  const from = Math.max(0, Math.min(middle - span / 2, data.duration_s - span));
  view = { from, to: from + span };
  draw();
}

/** @type {(parent: HTMLElement, label: string, chart: Chart) => void} */
function add(parent, label, chart) {
  if (label)
    parent.append(
      Object.assign(document.createElement("div"), { className: "label", textContent: label }),
    );
  const canvas = parent.appendChild(document.createElement("canvas"));
  canvas.setAttribute("role", "img");
  canvas.setAttribute("aria-label", label || "Stalls and time");
  charts.set(canvas, chart);
  listen(canvas, chart);
}

/** @type {(event: PointerEvent, chart: Chart) => void} */
function showTip({ offsetX, offsetY, clientX, clientY }, chart) {
  const [tip, shown] = [element("tip"), chart.describe(Math.floor(offsetX), Math.floor(offsetY))];
  tip.hidden = offsetX < GUTTER;
  tip.textContent = `${utc(secondsAt(offsetX)).slice(11, 22)} UTC\n${shown}`;
  const room = document.documentElement.clientWidth - tip.offsetWidth - 4;
  tip.style.left = `${Math.max(4, Math.min(clientX + 14, room))}px`;
  // Above, where no finger covers it.
  tip.style.top = `${Math.max(4, clientY - tip.offsetHeight - 14)}px`;
}

/** One pointer drags out a time range, and two pinch. @type {(canvas: HTMLElement, chart: Chart) => void} */
function listen(canvas, chart) {
  /** Each pointer that is down holds on to a time. @type {Map<number, {seconds: number, x: number}>} */
  const held = new Map();
  canvas.onpointerdown = (event) => {
    const seconds = secondsAt(event.offsetX);
    held.set(event.pointerId, { seconds, x: event.offsetX });
    dragged = held.size === 1 ? { from: seconds, to: seconds } : null;
    canvas.setPointerCapture(event.pointerId);
    showTip(event, chart);
  };
  canvas.onpointermove = (event) => {
    const own = held.get(event.pointerId);
    if (own) own.x = event.offsetX;
    const [one, other] = held.values();
    if (other) {
      element("tip").hidden = true;
      const perPixel = (other.seconds - one.seconds) / (other.x - one.x);
      const middle = one.seconds + (GUTTER + plotWidth() / 2 - one.x) * perPixel;
      if (perPixel > 0 && perPixel < Infinity) show(middle, perPixel * plotWidth());
      return;
    }
    showTip(event, chart);
    if (!dragged) return;
    dragged.to = secondsAt(event.offsetX);
    draw();
  };
  canvas.onpointerup = canvas.onpointercancel = (event) => {
    const { from, to } = dragged ?? { from: 0, to: 0 };
    held.delete(event.pointerId);
    dragged = null;
    // A finger wobbles by several pixels in a tap.
    const isTap = Math.abs(to - from) < (8 * (view.to - view.from)) / plotWidth();
    if (isTap || event.type === "pointercancel") return draw();
    show((from + to) / 2, Math.abs(to - from));
    showTip(event, chart);
  };
  // A finger leaves as it lifts, before its tip has been read.
  canvas.onpointerleave = (event) => {
    if (event.pointerType !== "touch") element("tip").hidden = true;
  };
}

/** @type {(parent: HTMLElement, rows: (HeatRow | BusyRow)[], size: number) => void} */
function addRows(parent, rows, size) {
  for (const row of rows)
    add(parent, row.label, row.kind === "heat" ? heatmap(row, size) : track(row, size / 4));
  add(parent, "", axis());
}

if (data.map.length > 0)
  add(element("charts"), "Idle time of each node's idlest GPU", nodeMap(data.map));
addRows(element("charts"), data.main, data.main.length > 2 ? 160 : 240);
for (const [title, rows] of data.groups) {
  const group = element("charts").appendChild(document.createElement("details"));
  group.append(Object.assign(document.createElement("summary"), { textContent: title }));
  group.ontoggle = draw;
  addRows(group, rows, 112);
}

/** Each button's shift and zoom, in lengths of the view. @type {[string, number, number][]} */
const MOVES = [
  ["zoom-in", 0, 0.5],
  ["zoom-out", 0, 2],
  ["earlier", -0.5, 1],
  ["later", 0.5, 1],
  ["reset", 0, Infinity],
];
for (const [id, shift, zoom] of MOVES) {
  element(id).onclick = () =>
    show((view.from + view.to) / 2 + shift * (view.to - view.from), zoom * (view.to - view.from));
}
for (const button of document.querySelectorAll("button")) {
  const [start, length] = [Number(button.dataset.start), Number(button.dataset.length)];
  if (Number.isNaN(start)) continue;
  button.onclick = () => {
    show(start + length / 2, 2 * length);
    element("timeline").scrollIntoView();
  };
}
window.onscroll = () => {
  element("tip").hidden = true;
};
window.onresize = window.onbeforeprint = draw;
window.matchMedia("(prefers-color-scheme: dark)").onchange = draw;
draw();
