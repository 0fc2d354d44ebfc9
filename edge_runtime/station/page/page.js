// Polls the station, and keeps the plots of the chosen surveys.

import { Field } from "./field.js";
import { alerts, byId, card, choices, devices, element, fill, list } from "./panels.js";
import { GRADIENT, scaleFor, unit } from "./scale.js";

const POLL_MS = 700;
const field = new Field(byId("map"), pick);
let [view, layerKey, picked, station, trackAfter] = ["current", null, null, null, 0];
let shown = showing([]);
let wake = () => {};

// Each survey's plots by id, and the values that can colour them.
function showing(surveys) {
  const held = surveys.map((survey) => [survey.id, { ...survey, outlines_hash: null, plots: new Map() }]);
  const query = surveys.map((survey) => `survey=${survey.id}`).join("&") || "survey=0";
  return { surveys: new Map(held), query, layers: new Map(), after: 0, arrivals: 0, stale: true };
}

async function get(path) {
  const stop = new AbortController();
  const timer = setTimeout(() => stop.abort(), 10000);
  const reply = await fetch(path, { signal: stop.signal }).finally(() => clearTimeout(timer));
  if (!reply.ok) throw new Error(`${path}: ${reply.status}`);
  return reply.json();
}

function plotOf(survey, id) {
  if (!survey.plots.has(id)) survey.plots.set(id, { id, survey, results: new Map(), arrival: 0 });
  return survey.plots.get(id);
}

function chosenSurveys(state) {
  if (view !== "current") return state.surveys.filter((survey) => `${survey.id}` === view);
  return state.devices.flatMap((device) => {
    const own = state.surveys.filter((survey) => survey.device === device.name);
    return own.find((survey) => survey.name === device.survey) ?? own.slice(0, 1);
  });
}

async function loadOutlines(survey, hash) {
  const outlines = new Map(await get(`api/outlines?survey=${survey.id}`));
  for (const plot of survey.plots.values()) {
    if (outlines.has(plot.id) || !plot.results.size) field.erase(plot);
    if (!plot.results.size) survey.plots.delete(plot.id);
  }
  for (const [id, geometry] of outlines) plotOf(survey, id).geometry = geometry;
  survey.outlines_hash = hash;
  shown.stale = true;
}

function take(survey, result) {
  const plot = plotOf(survey, result.plot_id);
  plot.results.set(result.model, result);
  plot.arrival = ++shown.arrivals;
  if (result.lon != null && result.lat != null) {
    plot.geometry ??= { type: "Point", coordinates: [result.lon, result.lat] };
  }
  // Values share a colour scale only if they mean the same.
  for (const [label, value] of Object.entries(result.values)) {
    const key = keyOf(result.model, label, value);
    const meaning = [unit(value.unit), value.basis].filter(Boolean).join(", ");
    const title = meaning ? `${label} (${meaning})` : label;
    if (!shown.layers.has(key)) shown.layers.set(key, { key, model: result.model, label, title });
  }
  (survey.models ??= new Set()).add(result.model);
  shown.simulated ||= result.flags?.includes("simulated_model");
  shown.stale = true;
}

const keyOf = (model, label, value) => JSON.stringify([model, label, value.unit, value.basis ?? null]);

// A plot needs another flight if any of its survey's models lacks a value for it.
function rowOf(plot, layer) {
  const results = [...plot.results.values()];
  const complete = results.length && (!plot.geometry || results.length === plot.survey.models.size);
  const status = results.find((x) => x.status !== "ok")?.status ?? (complete ? "ok" : "unfinished");
  const own = plot.results.get(layer?.model);
  const value = own?.status === "ok" && own.values[layer.label];
  const fits = value && value.value != null && keyOf(own.model, layer.label, value) === layer.key;
  const kind = ["ok", "unfinished"].includes(status) ? status : "refly";
  return { plot, status, kind, value: fits ? value : null };
}

function render() {
  const layer = shown.layers.get(layerKey) ?? shown.layers.values().next().value;
  const plots = [...shown.surveys.values()].flatMap((survey) => [...survey.plots.values()]);
  const rows = plots.map((plot) => rowOf(plot, layer));
  const scale = scaleFor(rows.filter((row) => row.value).map((row) => row.value.value));
  const kinds = { ok: [], refly: [], unfinished: [] };
  for (const row of rows) {
    kinds[row.kind].push(row);
    if (row.value) field.draw(row.plot, "ok", scale.colour(row.value.value));
    else field.draw(row.plot, row.kind, row.kind === "ok" ? "#b9bfba" : null);
  }
  choices("layer", [...shown.layers.values()].map((x) => [x.key, `${x.model}: ${x.title}`]), layer?.key);
  byId("layer").hidden = shown.layers.size < 2;
  byId("scale").hidden = !scale;
  byId("quantity").textContent = layer?.title ?? "";
  fill("ticks", (scale?.ticks ?? []).map((tick) => element("span", "", tick)));
  for (const [kind, found] of Object.entries(kinds)) byId(kind).textContent = found.length;
  byId("progress").value = kinds.ok.length / (rows.length || 1);
  list("to-fly", kinds.refly.concat(kinds.unfinished), "None.", pick);
  const wanted = byId("find").value.trim().toLowerCase();
  const found = rows.filter(({ plot }) => (wanted ? plot.id.toLowerCase().includes(wanted) : plot.arrival));
  list("latest", found.sort((a, b) => b.plot.arrival - a.plot.arrival), "No plots.", pick);
  card(picked, () => pick(null));
  shown.stale = false;
}

function pick(plot) {
  picked = plot;
  field.mark(plot, true);
  card(plot, () => pick(null));
}

async function poll() {
  const state = await get(`api/state?after=${trackAfter}`);
  if (station && station !== state.station) location.reload();
  [station, trackAfter] = [state.station, state.now];
  const surveys = chosenSurveys(state);
  if (showing(surveys).query !== shown.query) {
    [shown, picked] = [showing(surveys), null];
    field.clear();
  }
  for (const device of state.devices) {
    const here = surveys.some((survey) => survey.device === device.name && survey.name === device.survey);
    field.drive(device, view === "current" || here);
  }
  for (const { id, outlines_hash: hash } of surveys) {
    if (hash && hash !== shown.surveys.get(id).outlines_hash) await loadOutlines(shown.surveys.get(id), hash);
  }
  for (let more = true; more; ) {
    const page = await get(`api/results?${shown.query}&after=${shown.after}`);
    for (const [id, result] of page.results) take(shown.surveys.get(id), result);
    [shown.after, more] = [page.next, page.more];
  }
  if (shown.stale) render();
  field.follow();
  surround(state);
}

function surround(state) {
  const named = state.surveys.map((survey) => [`${survey.id}`, `${survey.device}: ${survey.name}`]);
  choices("view", [["current", "Current surveys"], ...named], view);
  devices(state);
  const online = state.devices.filter((device) => device.state === "online");
  alerts(
    [...state.problems, ...online.flatMap((device) => device.problems.map((x) => `${device.name}: ${x}`))],
    shown.simulated ? ["These values come from a model trained on simulated data."] : [],
  );
  const why = shown.arrivals ? "These results have no positions. They are listed under Latest." : "Waiting for plots.";
  byId("empty").textContent = field.isEmpty ? why : "";
  for (const link of document.querySelectorAll("[data-file]")) link.href = `${link.dataset.file}?${shown.query}`;
}

byId("ramp").style.background = GRADIENT;
byId("fit").onclick = () => field.follow(true);
byId("find").oninput = render;
byId("layer").onchange = (event) => {
  layerKey = event.target.value;
  render();
};
byId("view").onchange = (event) => {
  view = event.target.value;
  field.follow(true);
  wake();
};

for (;;) {
  try {
    await poll();
  } catch (error) {
    console.error(error);
    alerts(["No contact with the station. What you see may be out of date."], []);
  }
  await new Promise((resolve) => setTimeout((wake = resolve), POLL_MS));
}
