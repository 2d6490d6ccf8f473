"use strict";
// Whatever comes from the gateway enters the page as a text node, never as markup.

const PAUSE_MS = 1000;
const NOTABLE = 0.1; // of recent windows
const NEARLY_FULL = 0.8; // of the gateway's time
const BEHIND_SECONDS = 3; // from here on, the health check fails
const STYLES = { rejected: "bad", "out of range": "bad", silent: "warn", "no window yet": "warn", learning: "busy", working: "good" };
const LEVELS = { alarm: "bad", warning: "warn", normal: "good" };
const MARKS = { "past alarm": "warn", "losing data": "warn", "poor lesson": "warn", drifting: "warn" };
let answeredAt = null;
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

// Draws each list of values as a line over the whole width, on a scale from `low` to `high`.
function graph(lines, low, high) {
  const make = (name) => document.createElementNS("http://www.w3.org/2000/svg", name);
  const svg = make("svg");
  svg.setAttribute("viewBox", "0 0 1 1");
  svg.setAttribute("preserveAspectRatio", "none");
  for (const values of lines) {
    const line = make("polyline");
    const points = values.map((value, at) => `${at / Math.max(1, values.length - 1)},${(high - value) / (high - low || 1)}`);
    line.setAttribute("points", points.join(" "));
    svg.append(line);
  }
  return svg;
}

// The graph's scale reaches at least `least`, so that a figure near 0 draws a flat line.
function tile(title, text, values, style = "", least = 0) {
  const svg = graph([values], 0, Math.max(least, ...values) || 1);
  return tag("div.tile", tag("small", title), tag(`b.${style}`, values.length ? text : "–"), svg);
}

function rateTile(title, rates, style = "") {
  const last = rates.slice(-5), mean = last.reduce((sum, rate) => sum + rate, 0) / last.length;
  return tile(title, figure(mean), rates, mean ? style : "");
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

function driftOf({ drift, drifting, learn }) {
  if (learn && !drift?.windows) return [tag("p", "A device that learns is compared with its own normal, and not with the training data.")];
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

function memoriesOf({ learn, memories }) {
  const { learned, learning, other_model: stranded, no_memory: without } = memories;
  const counts = [`${whole(learned)} learned`, `${whole(learning)} learning`, without && `${whole(without)} with no memory`];
  return [
    tag("p", `Each new device learns from ${counted(learn, "window")} · ${counts.filter(Boolean).join(" · ")}`),
    stranded > 0 && tag("p.warn", `The trained model answers for ${counted(stranded, "device")} whose memory is another model's. Roll back, or use edge-ml deploy --relearn-missing.`),
  ];
}

function routeSection(route) {
  const { taken, results } = route.counts;
  const about = `${route.topic} · model ${route.model.slice(0, 12)} (${route.task}, ${route.engine}) · ${counted(taken, "message")} · ${counted(results, "result")}`;
  const halves = [tag("div", tag("h3", "Drift from the training data"), driftOf(route)), tag("div", tag("h3", "Rejections"), causesOf(route))];
  return tag("section", tag("h2", route.name), tag("p", about), route.learn && memoriesOf(route), tag("div.halves", halves));
}

function answer(prediction) {
  if (Array.isArray(prediction)) return prediction.join(", ") || "(none)";
  if (typeof prediction === "object") return Object.entries(prediction).map((pair) => pair.join(" ")).join(", ");
  return String(prediction);
}

const ago = (seconds) => (seconds < 2 ? "now" : `${duration(seconds)} ago`);

function trendOf({ trend, score, threshold }) {
  const scores = [...trend, score];
  const svg = graph([scores, [threshold, threshold]], Math.min(0, threshold, ...scores), Math.max(threshold + Math.abs(threshold), ...scores));
  return tag("div.trend", svg, tag("small", `score ${figure(score)}, threshold ${figure(threshold)}`));
}

function resultOf({ result, state, alarm }, route) {
  if (alarm) return trendOf(alarm);
  if (!result) return tag("span.soft", "none yet");
  const label = tag("b", answer(result.prediction));
  if (result.model !== route.model) return tag("span.old", label, tag("small", "from an earlier model"));
  const sure = result.confidence == null ? "" : percent(result.confidence);
  return tag(state === "working" ? "span" : "span.old", label, " ", sure);
}

// A machine's level comes first. Its sensor's state is added only if that is not well.
function stateOf({ state, alarm, losing }) {
  const [word, style] = losing ? ["losing data", MARKS["losing data"]] : [state, STYLES[state]];
  if (!alarm) return tag(`span.${style}`, word);
  const level = tag(`span.${alarm.level === "normal" && word !== "working" ? "soft" : LEVELS[alarm.level]}`, alarm.level);
  const lasted = alarm.seconds !== null && tag("small", `for ${duration(alarm.seconds)}`);
  return [level, lasted, word !== "working" && tag(`div.${style}`, word)];
}

function whyOf({ level, why, past }) {
  const reason = level !== "normal" && tag("div", why || "its score keeps passing its threshold");
  if (!past) return [reason];
  const ended = past.seconds === null ? "earlier" : `until ${duration(past.seconds)} ago`;
  return [reason, tag(past.level === "alarm" ? "div.warn" : "small", `${past.level} ${ended}`, past.why && `: ${past.why}`)];
}

function progressBar({ windows, needed }) {
  const done = tag("i");
  done.style.width = percent(windows / needed);
  return tag("div.progress", done);
}

function reasonOf({ state, reason, progress, drift, last_fault: fault, silent_seconds: silent }) {
  if (state === "silent" && silent !== null) return `last heard ${ago(silent)}: ${reason}`;
  if (progress) return [reason, progressBar(progress)];
  if (reason && state !== "working") return reason;
  return [reason, drift && tag("small.warn", `drift: ${drift}`), fault && tag("small", `last fault, ${ago(fault.seconds)}: ${fault.reason}`)];
}

function deviceTable(route, _, routes) {
  const rows = route.devices.map((device) => [
    device.name,
    stateOf(device),
    [device.alarm ? whyOf(device.alarm) : [], reasonOf(device)].flat(),
    resultOf(device, route),
    !device.result ? "" : device.result_seconds === null ? "before start" : ago(device.result_seconds),
  ]);
  const [state, result] = route.task === "anomaly" ? ["Level", "Score"] : ["State", "Latest result"];
  const devices = table("devices", ["Device", state, "Why", result, "Result's age"], rows);
  route.devices.forEach(({ name, anomalous }, at) => {
    const row = devices.tBodies[0].rows[at];
    row.dataset.key = name;
    row.className = anomalous ? "anomalous" : "";
  });
  const none = route.known ? "No device has such a name." : `No samples have come on ${route.topic} yet.`;
  return tag("div",
    routes.length > 1 && tag("h3", route.name),
    rows.length ? devices : tag("p", none),
    route.found > rows.length && tag("p", `${rows.length} of ${whole(route.found)} are shown. Find the others by name, or by a word above.`));
}

function showHealth(word, trouble) {
  byId("health").className = `badge ${trouble ? "bad" : "good"}`;
  byId("trouble").hidden = !trouble;
  for (const [id, text] of [["health", word], ["trouble", trouble ?? ""]]) {
    if (byId(id).textContent !== text) byId(id).textContent = text;
  }
  document.body.classList.toggle("stale", word === "No answer");
}

function showNoAnswer() {
  const since = answeredAt && `since ${answeredAt.toLocaleString()} (${duration((Date.now() - answeredAt) / 1000)})`;
  showHealth("No answer", since ? `The gateway does not answer, ${since}. These are the last figures that it gave.` : "The gateway does not answer.");
}

function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(node, true);
}

// Changes `old` into `next` in place, so a selection survives. Only selected text is held back, and the page says so.
function patch(old, next) {
  if (old.isEqualNode(next)) return;
  if (old.nodeType === Node.TEXT_NODE || old.nodeName !== next.nodeName) {
    if (isSelected(old)) byId("held").hidden = false;
    else old.replaceWith(next);
    return;
  }
  for (const name of ["class", "points", "viewBox"]) {
    if (next.hasAttribute(name)) old.setAttribute(name, next.getAttribute(name));
    else old.removeAttribute(name);
  }
  old.style.cssText = next.style.cssText;
  if (!old.style.length) old.removeAttribute("style");
  if (next.firstElementChild?.dataset.key === undefined) patchChildren(old, next);
  else patchRows(old, next);
}

function patchChildren(old, next) {
  const olds = [...old.childNodes], nexts = [...next.childNodes];
  nexts.forEach((child, at) => (at < olds.length ? patch(olds[at], child) : old.append(child)));
  olds.slice(nexts.length).forEach((child) => child.remove());
}

// A row stays with its device. Moving a node would end its selection, so the other rows move around a selected one.
function patchRows(old, next) {
  const unused = new Map([...old.children].map((row) => [row.dataset.key, row]));
  const rows = [...next.children].map((row) => {
    const kept = unused.get(row.dataset.key);
    unused.delete(row.dataset.key);
    if (kept) patch(kept, row);
    return kept ?? row;
  });
  unused.forEach((row) => row.remove());
  const selected = new Set(rows.filter(isSelected));
  let following = null;
  for (const row of rows.reverse()) {
    const inPlace = row.parentNode === old && row.nextSibling === following;
    if (!inPlace && !selected.has(row)) old.insertBefore(row, following);
    following = row;
  }
}

function fill(id, ...nodes) {
  patchChildren(byId(id), tag("div", nodes));
}

// Each word is one that the search knows, and a click searches for it.
function stateCounts(routes) {
  const chips = (key, styles, shows) => Object.entries(styles).map(([word, style]) => {
    const n = routes.reduce((total, route) => total + (route[key][word] ?? 0), 0);
    return shows(word, n) && tag(`button.${n ? style : "soft"}`, `${whole(n)} `, word);
  });
  return [
    ...chips("levels", LEVELS, () => routes.some((route) => route.task === "anomaly")),
    ...chips("marks", MARKS, (_, n) => n > 0),
    ...chips("states", STYLES, (state) => state !== "learning" || routes.some((route) => route.learn)),
  ];
}

function modelOf({ name, model, sensitivity }) {
  return tag("p", tag("b", name), ` runs model ${model.slice(0, 12)}`, sensitivity !== null && ` at sensitivity ${sensitivity}`);
}

function show(status) {
  const events = Object.entries(status.events).map(([event, count]) => `${spaced(event)} ×${whole(count)}`);
  const waiting = status.outbox ? [`${counted(status.outbox, "result")} to send`] : [];
  const { busy, behind_seconds: behind, history } = status;
  answeredAt = new Date();
  byId("held").hidden = true;
  const alarms = status.routes.reduce((total, route) => total + route.anomalous, 0);
  const inAlarm = alarms ? `${whole(alarms)} in alarm` : "";
  document.title = [inAlarm, status.name, "edge-ml gateway"].filter(Boolean).join(" · ");
  fill("alarms", inAlarm);
  fill("name", status.name);
  fill("about", ["edge-ml gateway", status.broker, `up ${duration(status.up_seconds)}`, ...waiting, ...events].join(" · "));
  showHealth(status.trouble ? "Unhealthy" : "Healthy", status.trouble);
  fill("tiles",
    rateTile("Messages a second", status.rates.messages),
    rateTile("Results a second", status.rates.results),
    rateTile("Faults a second", status.rates.faults, "bad"),
    tile("Busy", percent(busy), history.busy, busy >= NEARLY_FULL ? "warn" : "", 1),
    tile("Behind", duration(behind), history.behind_seconds, behind > BEHIND_SECONDS ? "bad" : "", BEHIND_SECONDS));
  fill("models", ...status.routes.map(modelOf));
  fill("states", ...stateCounts(status.routes));
  fill("devices", ...status.routes.map(deviceTable));
  fill("routes", ...status.routes.map(routeSection));
}

async function refresh() {
  if (!document.hidden) {
    const query = new URLSearchParams({ find: byId("find").value.trim(), order: byId("order").value });
    await fetch(`status.json?${query}`, { signal: AbortSignal.timeout(10 * PAUSE_MS) })
      .then((response) => response.json())
      .then(show, showNoAnswer)
      .catch(console.error);
  }
  setTimeout(refresh, PAUSE_MS);
}

byId("states").addEventListener("click", ({ target }) => {
  const word = target.closest("button")?.lastChild.textContent;
  if (word) byId("find").value = byId("find").value === word ? "" : word;
});
refresh();
