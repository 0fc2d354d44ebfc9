// Everything beside the map. Text from devices is only ever set as text.

import { number, unit } from "./scale.js";

export const byId = (id) => document.getElementById(id);
const words = (status) => status.replaceAll("_", " ");
const LISTED = 100;

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.filter((child) => child || child === 0));
  return made;
}

// A finger may be on its way to what is there, so nothing is replaced by its equal.
export function fill(id, children) {
  const [parent, kept] = [byId(id), children.filter(Boolean)];
  const same = (child, n) => child.isEqualNode(parent.children[n]) && child.plot === parent.children[n].plot;
  if (kept.length !== parent.children.length || !kept.every(same)) parent.replaceChildren(...kept);
}

export function choices(id, options, chosen) {
  fill(id, options.map(([value, text]) => new Option(text, value)));
  if (byId(id).value !== chosen) byId(id).value = chosen;
}

const amount = (value) => `${number(value.value)} ${unit(value.unit)}`;
const hasInterval = (value) => value.low != null && value.high != null;
const interval = (value) => `${number(value.low)} to ${number(value.high)}`;

export function list(id, rows, none, onPick) {
  const buttons = rows.slice(0, LISTED).map((row) => {
    const { plot, status } = row;
    const value = status === "ok" && row.value;
    const text = value ? amount(value) + (hasInterval(value) ? ` (${interval(value)})` : "") : words(status);
    const tone = row.kind === "refly" ? "bad" : "";
    const button = element("button", "", element("b", "", plot.id), element("span", tone, text));
    return Object.assign(button, { plot, onclick: () => onPick(plot) });
  });
  const note = rows.length > LISTED ? `and ${rows.length - LISTED} more` : !rows.length && none;
  fill(id, [...buttons, note && element("p", "soft", note)]);
}

function describe(result, named) {
  const values = Object.entries(result.values).filter(([, x]) => result.status === "ok" && x.value != null);
  const facts = [
    result.coverage != null && `${Math.round(result.coverage * 100)}% covered`,
    `pass ${result.revision}`,
    ...(result.flags ?? []).map(words),
  ];
  return [
    element("p", result.status === "ok" ? "good" : "bad", element("b", "", named && `${result.model}: `, words(result.status))),
    ...values.flatMap(([name, value]) => [
      element("p", "value", `${name} ${amount(value)} ${value.basis ?? ""}`),
      element("p", "", hasInterval(value) ? `90% interval: ${interval(value)}` : "No interval"),
    ]),
    result.detail && element("p", "", result.detail),
    element("p", "soft", facts.filter(Boolean).join(" · ")),
  ];
}

export function card(plot, onClose) {
  byId("plot").hidden = !plot;
  if (!plot) return;
  const close = Object.assign(element("button", "", "×"), { onclick: onClose, ariaLabel: "Close" });
  const results = [...plot.results.values()];
  fill("plot", [
    close,
    element("h2", "", plot.id),
    ...results.flatMap((result) => describe(result, results.length > 1)),
    !results.length && element("p", "", "Unfinished: no result yet"),
    element("p", "soft", `${plot.survey.device}, ${plot.survey.name}`),
  ]);
}

function health(device) {
  const online = device.state === "online";
  const ago = device.heard_s < 120 ? `${device.heard_s} s` : `${Math.round(device.heard_s / 60)} min`;
  const facts = online ? [
    device.results_per_s != null && `${number(device.results_per_s)} results/s`,
    device.backlog != null && `${device.backlog} waiting`,
    device.dropped > 0 && `${device.dropped} dropped`,
    device.latency_ms != null && `${number(device.latency_ms)} ms`,
    device.position && `position ±${number(device.position.error_m)} m`,
  ] : [device.heard_s != null && `last heard ${ago} ago`];
  const sources = Object.entries(online ? device.sources : {}).map(([name, source]) => {
    const rates = Object.entries(source.per_s).map(([what, rate]) => `${number(rate ?? 0)} ${what}/s`);
    const text = [source.state, source.detail, ...rates].filter(Boolean).join(", ");
    return element("p", ["stalled", "connecting"].includes(source.state) ? "bad" : "soft", `${name}: ${text}`);
  });
  return element(
    "div", "device",
    element("p", "", element("b", "", device.name), element("b", online ? "good" : "bad", device.state)),
    element("p", "soft", facts.filter(Boolean).join(" · ")),
    device.missing > 0 && element("p", "bad", `${device.missing} results have not arrived yet`),
    ...sources,
    ...(online ? [] : device.problems).map((problem) => element("p", "bad", problem)),
  );
}

export function devices(state) {
  fill("devices", [
    ...state.devices.map(health),
    !state.devices.length && element("p", "soft", "None has been heard yet."),
    state.refused > 0 && element("p", "soft", `${state.refused} messages were refused or dropped.`),
  ]);
}

export function alerts(problems, notes) {
  fill("alerts", [...problems.map((text) => element("p", "", text)), ...notes.map((text) => element("p", "note", text))]);
}
