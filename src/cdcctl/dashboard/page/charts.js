// The charts, each under its present figure. Pointing at one shows the figure of that moment, with its time.

import { element, show } from "./elements.js";
import { clock, compact, count, duration, rate } from "./spelling.js";

const HEIGHT = 128;
const TAP_MS = 4000;
const SHORTEST_SPAN_SECONDS = 60;
const CHARTS = [
  { title: "Latency from commit", spell: duration, least: 0.1, lines: { latency_mean: "mean", latency_p95: "p95" } },
  {
    title: "Throughput a second",
    spell: rate,
    least: 5,
    lines: { changes: "changes", copied: "copied rows", flink_records: "into Flink" },
  },
  { title: "Freshness", spell: duration, least: 10, lines: { freshness: "behind at most" } },
  { title: "Lag", spell: count, least: 10, lines: { lag: "changes" } },
];

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

function options({ spell, least, lines }, onCursor) {
  const axis = { stroke: () => colour("muted"), font: "11px system-ui, sans-serif", ticks: { show: false } };
  const times = (_, ticks, _axis, _space, step) => ticks.map((at) => clock(at).slice(0, step < 60 ? 8 : 5));
  return {
    width: 0,
    height: HEIGHT,
    padding: [8, 12, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false }, sync: { key: "time" } },
    hooks: { setCursor: [onCursor] },
    scales: {
      x: { range: (_, first, last) => [Math.min(first, last - SHORTEST_SPAN_SECONDS), last] },
      y: { range: (_, _lowest, highest) => [0, Math.max(least, highest * 1.15)] },
    },
    axes: [
      { ...axis, size: 24, space: 64, grid: { show: false }, values: times },
      {
        ...axis,
        size: 52,
        space: 26,
        grid: { stroke: () => colour("line"), width: 1 },
        values: (_, ticks) => ticks.map(spell === duration ? duration : compact),
      },
    ],
    series: [
      {},
      ...Object.keys(lines).map((_, place) => ({
        width: place ? 1.25 : 2,
        stroke: () => colour(`series-${place}`),
        fill: place ? undefined : () => `${colour("series-0")}1f`,
        // A point between two gaps has no line to show it.
        points: { show: false, size: 4, filter: (plot, index) => lonePoints(plot.data[index]) },
      })),
    ],
  };
}

function lonePoints(values) {
  return [...values.keys()].filter((at) => values[at] != null && values[at - 1] == null && values[at + 1] == null);
}

function chart(parent, kind) {
  const figures = element("p", "figures");
  const moment = element("span", "moment");
  const canvas = element("div", "plot");
  parent.append(element("section", "chart", element("h2", "", kind.title, moment), figures, canvas));
  let trend;
  const tell = (plot) => {
    if (!trend) return;
    const pointed = trend.at[plot.cursor.idx];
    const at = pointed == null ? trend.at.length - 1 : plot.cursor.idx;
    show(moment, pointed == null ? null : `at ${clock(pointed)}`);
    const told = Object.entries(kind.lines)
      .map(([field, name], place) => {
        if (place && !trend[field][at]) return null;
        const value = trend[field][at];
        const idle = value == null && field === "latency_mean" && trend.changes[at] != null;
        const text = idle ? "no changes" : kind.spell(value);
        return element("span", `series-${place}`, element("b", "", text), value == null ? "" : ` ${name}`);
      });
    show(figures, ...told);
  };
  const plot = new uPlot(options(kind, tell), [[], ...Object.keys(kind.lines).map(() => [])], canvas);
  new ResizeObserver(() => plot.setSize({ width: canvas.clientWidth, height: HEIGHT })).observe(canvas);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => plot.redraw());
  const draw = (latest) => {
    trend = latest;
    plot.setData([trend.at, ...Object.keys(kind.lines).map((field) => trend[field])]);
    tell(plot);
  };
  return { plot, draw };
}

/** Returns the function that draws a trend. */
export function makeCharts(parent) {
  const charts = CHARTS.map((kind) => chart(parent, kind));
  let timer;
  // A finger never leaves a chart as a mouse does.
  parent.addEventListener("pointerdown", ({ pointerType }) => {
    clearTimeout(timer);
    if (pointerType === "mouse") return;
    timer = setTimeout(() => charts.forEach(({ plot }) => plot.setCursor({ left: -10, top: -10 })), TAP_MS);
  });
  return (trend) => charts.forEach(({ draw }) => draw(trend));
}
