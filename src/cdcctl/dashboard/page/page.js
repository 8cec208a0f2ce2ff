import { makeCharts } from "./charts.js";
import { badge, element, level, prose, show, table } from "./elements.js";
import { clock, count, duration, rate, size } from "./spelling.js";

const REFRESH_MS = 2000;
const PATIENCE_MS = 4000;
const MOST_PROBLEMS = 5;
const MOST_TABLES = 50;
const DIALECTS = { postgres: "Postgres", flink: "Flink" };

const part = (id) => document.getElementById(id);
const note = (text) => element("p", "note", ...prose(text));
const figure = (value, meaning) => element("span", "figure", element("b", "", value), ` ${meaning}`);
const more = (left, finder) => (left > 0 ? note(`… and ${count(left)} more, which ${finder}.`) : null);
const drawCharts = makeCharts(part("charts"));
let latest;
let chosen;

function store(area, name, ...below) {
  return element("div", `store ${area}`, element("h3", "", name), ...below);
}

function hop(area, name, { state, rate: perSecond, copied }, ...figures) {
  const wire = element("div", `wire ${level(state)}${perSecond > 0 || copied > 0 ? " flowing" : ""}`);
  const title = element("div", "title", element("h3", "", name), badge(state));
  return element("div", `hop ${area}`, title, wire, element("div", "measures", ...figures));
}

function warehouse({ name, freshness, load }) {
  const copied = load.copied > 0 ? figure(rate(load.copied), "copied rows/s") : null;
  return [
    hop("load", load.name, load, figure(rate(load.rate), "changes/s"), copied, figure(count(load.lag), "lag")),
    store("warehouse", name, figure(duration(freshness), "behind")),
  ];
}

function choices(warehouses) {
  if (warehouses.length < 2) return [];
  return warehouses.map(({ kind, name }) => {
    const button = element("button", "", name);
    button.value = kind;
    button.setAttribute("aria-pressed", kind === chosen);
    return button;
  });
}

function flow({ source, capture, kafka, warehouses, flink }) {
  return [
    store("source", "Postgres", badge(source.state)),
    hop("capture", "Debezium", capture, figure(rate(capture.rate), "records/s"), figure(size(capture.lag), "WAL held")),
    store("kafka", "Kafka", badge(kafka.state)),
    flink &&
      hop("flink", "Flink", flink, figure(rate(flink.rate), "records/s"), figure(duration(flink.lag), "behind")),
    element("div", "warehouses", ...warehouses.flatMap(warehouse)),
  ];
}

function named({ name, reason, history, held_back: heldBack = [] }) {
  const notes = [
    reason?.split(" Fix: ")[0],
    heldBack.length && `Held back: ${heldBack.join(", ")}`,
    history && `History in ${history}`,
  ];
  return element("div", "", element("span", "name", name), ...notes.filter(Boolean).map(note));
}

function copyProgress({ copied, estimated }) {
  const bar = element("progress");
  if (estimated) bar.value = Math.min(1, (copied ?? 0) / estimated);
  const rows = `${count(copied ?? 0)}${estimated ? ` of about ${count(estimated)}` : ""} rows`;
  return element("div", "copy", bar, note(rows));
}

function tables(all) {
  const wanted = part("filter").value.trim().toLowerCase();
  const found = all.filter(({ name }) => name.toLowerCase().includes(wanted));
  if (!found.length) return [note(all.length ? "No table matches." : "There are none yet.")];
  const rows = found.slice(0, MOST_TABLES).map((each) => {
    const followed = ["live", "copying"].includes(each.state);
    return [
      named(each),
      element("div", "state", badge(each.state), each.state === "copying" ? copyProgress(each) : null),
      count(each.changes),
      followed ? count(each.lag) : "",
      each.state === "live" ? duration(each.freshness) : "",
      each.verified && badge(each.verified),
    ];
  });
  const columns = { Table: "", State: "", Changes: "number wide", Lag: "number wide", Behind: "number", Verify: "wide" };
  return [table(columns, rows), more(found.length - rows.length, "the filter finds")];
}

function jobs(all) {
  if (!all.length) return note("There are none. `cdcctl flink submit` starts one.");
  const rows = all.map((job) => {
    const counts = job.counts ?? {};
    const figures = [
      count(counts.records_read),
      count(counts.records_written),
      count(counts.checkpoints_completed),
      count(counts.restarts),
      duration(job.freshness),
    ];
    const ended = ["stopped", "failed"].includes(job.state);
    return [named(job), badge(job.state), DIALECTS[job.dialect] ?? "", ...figures.map((text) => (ended ? "" : text))];
  });
  const wide = "number wide";
  const counted = { Read: wide, Written: wide, Checkpoints: wide, Restarts: wide };
  return table({ Job: "", State: "", SQL: "wide", ...counted, Behind: "number" }, rows);
}

function letters(found) {
  if (!found) return [note("Kafka cannot be asked.")];
  if (!found.count) return [note("No record has been set aside.")];
  const rows = found.newest.map(({ topic, cause, id, set_aside_at: at }) => [
    element("div", "", element("span", "name", topic), element("p", "note", cause)),
    element("code", "", id),
    clock(at),
  ]);
  if (!rows.length) return [note("`cdcctl dlq list` shows them.")];
  return [table({ Newest: "", Id: "wide", At: "number" }, rows), more(found.count - rows.length, "`cdcctl dlq list` shows")];
}

function service({ name, state, page }) {
  const label = element(page ? "a" : "span", "", name);
  if (page) Object.assign(label, { href: page, target: "_blank", rel: "noreferrer" });
  return element("li", `dot ${level(state)}`, label, state === "running" ? null : element("span", "note", ` ${state}`));
}

function showHealth(state, wrong) {
  document.title = `${state} · cdcctl`;
  show(part("health"), badge(state));
  const item = ({ level: how, message, fix }) => element("li", how, element("p", "", ...prose(message)), note(fix));
  const rest = more(wrong.length - MOST_PROBLEMS, "`cdcctl status` shows");
  show(part("wrong"), ...wrong.slice(0, MOST_PROBLEMS).map(item), rest && element("li", wrong[MOST_PROBLEMS].level, rest));
}

function render(data) {
  // Old figures would pass for present ones.
  document.querySelector("main").hidden = Boolean(data.error);
  if (data.error) return showHealth("Unknown", [{ level: "bad", ...data.error }]);
  latest = data;
  showHealth(data.healthy ? "Healthy" : "Not healthy", data.wrong);
  show(part("source"), data.source);
  show(part("updated"), clock(data.at));
  show(part("flow"), ...flow(data.flow));
  if (!(chosen in data.warehouses)) [chosen] = Object.keys(data.warehouses);
  const details = data.warehouses[chosen];
  show(part("choices"), ...choices(data.flow.warehouses));
  show(part("tables"), ...tables(details.tables));
  show(part("jobs"), jobs(details.jobs));
  show(part("letter-count"), count(data.dead_letters?.count));
  show(part("letters"), ...letters(data.dead_letters));
  show(part("disk"), `${size(data.free_bytes)} of disk free`);
  show(part("services"), ...data.services.map(service));
  drawCharts(details.trend);
}

async function fetchData() {
  try {
    return await (await fetch("data.json", { signal: AbortSignal.timeout(PATIENCE_MS) })).json();
  } catch {
    return { error: { message: "This page has lost its server.", fix: "If this lasts, run `cdcctl dashboard` again." } };
  }
}

async function refresh() {
  try {
    if (!document.hidden || !latest) render(await fetchData());
  } finally {
    setTimeout(refresh, REFRESH_MS);
  }
}

part("filter").addEventListener("input", () => show(part("tables"), ...tables(latest.warehouses[chosen].tables)));
part("choices").addEventListener("click", ({ target }) => {
  chosen = target.value ?? chosen;
  render(latest);
});
refresh();
