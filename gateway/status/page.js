"use strict";
// Whatever comes from the gateway enters the page as a text node, never as markup.

const PAUSE_MS = 1000;
const NOTABLE = 0.1; // of recent windows
const byId = (id) => document.getElementById(id);
const whole = (n) => n.toLocaleString("en");
const figure = (n, digits = 3) => n.toLocaleString("en", { maximumSignificantDigits: digits, notation: n && (Math.abs(n) < 1e-4 || Math.abs(n) >= 1e9) ? "scientific" : "standard" });
const percent = (share) => `${Math.round(100 * share)}%`;
const counted = (n, noun) => `${whole(n)} ${noun}${n === 1 ? "" : "s"}`;
const spaced = (cause) => cause.replaceAll("_", " ");

function tag(name, ...children) {
  const [kind, style] = name.split(".");
  const node = document.createElement(kind);
  if (style) node.className = style;
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}

function table(style, heads, rows) {
  const row = (kind, cells) => tag("tr", cells.map((cell) => tag(kind, cell)));
  return tag(`table.${style}`, tag("thead", row("th", heads)), tag("tbody", rows.map((cells) => row("td", cells))));
}

function duration(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.floor(seconds / size)} ${unit}`;
}

function span([low, high], unit) {
  const digits = Math.min(7, 3 + Math.max(0, Math.floor(Math.log10(Math.abs(high) / (high - low))) || 0));
  return `${figure(low, digits)} to ${figure(high, digits)} ${unit}`;
}

function rateTile(title, rates, style = "") {
  const [svg, line] = ["svg", "polyline"].map((name) => document.createElementNS("http://www.w3.org/2000/svg", name));
  const top = Math.max(...rates) || 1, last = rates.slice(-5);
  svg.setAttribute("viewBox", `0 0 ${Math.max(1, rates.length - 1)} 1`);
  svg.setAttribute("preserveAspectRatio", "none");
  line.setAttribute("points", rates.map((rate, at) => `${at},${1 - rate / top}`).join(" "));
  svg.append(line);
  const mean = last.reduce((sum, rate) => sum + rate, 0) / last.length;
  return tag("div.tile", tag("small", title), tag(`b.${mean ? style : ""}`, last.length ? figure(mean) : "–"), svg);
}

function rangeBar({ training, recent, outside }) {
  const low = Math.min(training[0], recent[0]), width = Math.max(training[1], recent[1]) - low;
  const bar = (style, [from, to]) => {
    const node = tag(`i.${style}`);
    Object.assign(node.style, { left: `${(100 * (from - low)) / width}%`, width: `${(100 * (to - from)) / width}%` });
    return node;
  };
  return tag("div.range", bar("", training), bar(outside >= NOTABLE ? "bad" : "", recent));
}

function driftOf({ drift, drifting }) {
  if (!drift) return [tag("p", "Not known: this model file holds no summary of its training data. A .edgeml file from edge-ml train does.")];
  if (!drift.windows) return [tag("p", "No window has been completed yet.")];
  const far = drift.measures.some((row) => row.outside >= NOTABLE);
  const who = drifting ? `${counted(drifting, "device")} ${drifting === 1 ? "is" : "are"}` : "Some recent windows are";
  const verdict = drifting || far
    ? tag("p.bad", `${who} outside the training ranges. Check units, scale and mounting, or train with such data.`)
    : tag("p.good", "Recent windows are like the training data.");
  const rows = drift.measures.map((row) => [
    [row.channel, " ", tag("span.soft", row.name)], span(row.training, row.unit), span(row.recent, row.unit), rangeBar(row),
    tag(`span.${row.outside >= NOTABLE ? "bad" : ""}`, percent(row.outside)),
  ]);
  const part = drift.of > rows.length ? ` These are the ${rows.length} furthest out, of ${whole(drift.of)}.` : "";
  const note = `Of the last ${counted(drift.windows, "window")}; "recent" spans nine in ten. Level is a window's mean, and spread its standard deviation.${part}`;
  return [verdict, table("drift", ["Channel", "Training", "Recent", "", "Outside"], rows), tag("small", note)];
}

function causesOf({ causes }) {
  if (!causes.length) return [tag("p.good", "Nothing was rejected.")];
  const rows = causes.map(({ cause, count, fault, meaning }) => [
    [spaced(cause), tag("small", meaning ?? (fault ? "the log has the first case" : "passed over, as intended"))],
    tag(fault ? "span" : "span.soft", whole(count)),
  ]);
  return [table("causes", ["Cause", "Since the start"], rows)];
}

function routeSection(route) {
  const { taken, results } = route.counts;
  const about = `${route.topic} · model ${route.model.slice(0, 12)} (${route.task}, ${route.engine}) · ${counted(taken, "message")} · ${counted(results, "result")}`;
  const halves = [tag("div", tag("h3", "Drift from the training data"), driftOf(route)), tag("div", tag("h3", "Rejections"), causesOf(route))];
  return tag("section", tag("h2", route.name), tag("p", about), tag("div.halves", halves));
}

function answer(prediction) {
  if (Array.isArray(prediction)) return prediction.join(", ") || "(none)";
  if (typeof prediction === "object") return Object.entries(prediction).map((pair) => pair.join(" ")).join(", ");
  return String(prediction);
}

function deviceTable(route, _, routes) {
  const rows = route.devices.map(({ name, result, drift, silent_seconds: silent }) => [
    [name, drift && tag("small.bad", `drift: ${drift}`)],
    result ? tag("b", answer(result.prediction)) : tag("span.soft", "none yet"),
    result?.score ?? (result?.confidence == null ? "" : percent(result.confidence)),
    silent === null ? "" : silent < 2 ? "now" : `${duration(silent)} ago`,
  ]);
  const none = route.known ? "No device has such a name." : `No samples have come on ${route.topic} yet.`;
  const sure = { anomaly: "Score", classify: "Confidence" }[route.task] ?? "";
  return tag("div",
    routes.length > 1 && tag("h3", route.name),
    rows.length ? table("devices", ["Device", "Latest result", sure, "Heard"], rows) : tag("p", none),
    route.found > rows.length && tag("p", `${rows.length} of ${whole(route.found)} are shown. Find the others by name.`));
}

function showHealth(word, trouble) {
  Object.assign(byId("health"), { textContent: word, className: `badge ${trouble ? "bad" : "good"}` });
  Object.assign(byId("trouble"), { textContent: trouble, hidden: !trouble });
  document.body.classList.toggle("stale", word === "No answer");
}

// What is unchanged stays in place, and so does text that someone is selecting.
function fill(id, ...nodes) {
  const old = byId(id), next = old.cloneNode(), selection = getSelection();
  next.append(...nodes);
  if (!next.isEqualNode(old) && (selection.isCollapsed || !old.contains(selection.anchorNode))) old.replaceWith(next);
}

function show(status) {
  const sum = (key) => status.routes.reduce((total, route) => total + route[key], 0);
  const events = Object.entries(status.events).map(([event, count]) => `${spaced(event)} ×${whole(count)}`);
  const waiting = status.outbox ? [`${counted(status.outbox, "result")} to send`] : [];
  document.title = `${status.name} · edge-ml gateway`;
  fill("name", status.name);
  fill("about", ["edge-ml gateway", status.broker, `up ${duration(status.up_seconds)}`, ...waiting, ...events].join(" · "));
  showHealth(status.trouble ? "Unhealthy" : "Healthy", status.trouble);
  fill("tiles",
    tag("div.tile", tag("small", "Devices"), tag("b", whole(sum("known"))), tag("small", `${whole(sum("active"))} heard in 10 min`),
      sum("drifting") > 0 && tag("small.bad", `${whole(sum("drifting"))} drifting`)),
    rateTile("Messages a second", status.rates.messages),
    rateTile("Results a second", status.rates.results),
    rateTile("Rejections a second", status.rates.faults, "bad"));
  fill("routes", ...status.routes.map(routeSection));
  fill("devices", ...status.routes.map(deviceTable));
}

async function refresh() {
  if (!document.hidden) {
    const query = new URLSearchParams({ find: byId("find").value.trim(), order: byId("order").value });
    await fetch(`status.json?${query}`, { signal: AbortSignal.timeout(10 * PAUSE_MS) })
      .then((response) => response.json())
      .then(show, () => showHealth("No answer", "The gateway does not answer. These are the last figures that it gave."))
      .catch(console.error);
  }
  setTimeout(refresh, PAUSE_MS);
}

refresh();
