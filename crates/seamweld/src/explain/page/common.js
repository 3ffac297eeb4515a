// What all parts of the page use. Text from a model reaches the document only as text nodes and titles.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const { launches, buffers, stages, kernels } = data;
const ROW = 26;
const MOST_LANES = 7;
const state = { launch: 0, tab: "Graph", code: "assembly", search: "" };

const byId = (id) => document.getElementById(id);
const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);
const most = (items, of) => items.reduce((best, item) => Math.max(best, of(item)), 0);
const colour = (name) => `var(--${name})`;
const count = (number, one, many = `${one}s`) => `${number.toLocaleString("en")} ${number === 1 ? one : many}`;
const percent = (share) => `${(100 * share).toFixed(share < 0.0995 ? 1 : 0)}%`;
const digits = (number) => number.toFixed(number < 9.995 ? 2 : number < 99.95 ? 1 : 0);

function scaled(amount, unit) {
  const power = Math.min(5, Math.floor(Math.log10(Math.max(1, amount)) / 3));
  return `${power ? digits(amount / 1000 ** power) : Math.round(amount)} ${["", "k", "M", "G", "T", "P"][power]}${unit}`;
}

function time(seconds) {
  const [factor, unit] = seconds >= 1 ? [1, "s"] : seconds >= 1e-3 ? [1e3, "ms"] : [1e6, "µs"];
  return `${digits(seconds * factor)} ${unit}`;
}

/** An element from a tag with classes, as in `div.row.chosen`. An object among `parts` gives its properties. */
function make(name, ...parts) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const part of parts.flat().filter((own) => own || own === 0)) {
    if (part.constructor === Object) Object.assign(element, part);
    else element.append(part);
  }
  return element;
}

function shape(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

function groupBy(items, key) {
  const groups = new Map();
  for (const item of items) (groups.get(key(item)) ?? groups.set(key(item), []).get(key(item))).push(item);
  return groups;
}

const dot = (kind) => make("span.dot", { style: `background: ${colour(kind)}` });
const cell = (text, classes = "") => make(`span${classes}`, text, { title: text });
/** A name that loses its start when it is too long, since that is what the names of a model share. */
const path = (text) => make("span.path", make("bdi", text), { title: text });
const figure = (value, label) => make("div", make("dt", label), make("dd", value));
const meter = (part, paint, text) => make("span.meter", text, { style: `--part: ${Math.min(100, 100 * part)}%; --colour: ${paint}` });
const grade = (share) => colour(share >= 0.6 ? "good" : share >= 0.25 ? "fair" : "slow");

function tabs(names, chosen, choose) {
  const tab = ([key, label]) => make("button", label, { role: "tab", ariaSelected: `${key === chosen}`, onclick: () => choose(key) });
  return names.map(tab);
}

/** Gives each edge `{from, to}` between rows a lane beside them. Lane 0 joins neighbours. Returns how many there are. */
function assignLanes(edges) {
  const ends = [];
  for (const edge of edges.sort((a, b) => a.from - b.from || a.to.at(-1) - b.to.at(-1))) {
    edge.lane = 0;
    if (edge.to.at(-1) === edge.from + 1) continue;
    const free = ends.findIndex((end) => end <= edge.from);
    edge.lane = 1 + (free < 0 ? ends.length : free);
    if (edge.lane <= MOST_LANES) ends[edge.lane - 1] = edge.to.at(-1);
  }
  return ends.length;
}

const gutterWidth = (lanes) => 30 + 8 * lanes;

/** The edges and dots of the rows from `first` to `end`. An edge without a lane shows only if it meets the `chosen` row. */
function drawEdges(edges, lanes, [first, end], paintOf, chosen) {
  const drawing = shape("svg", { class: "edges" });
  drawing.style.cssText = `top: ${first * ROW}px; height: ${(end - first) * ROW}px`;
  const [x, y] = [gutterWidth(lanes) - 14, (row) => (Math.max(-2, Math.min(row - first, end - first + 2)) + 0.5) * ROW];
  const isNear = (edge) => edge.from === chosen || edge.to.includes(chosen);
  const visible = edges.filter((edge) => edge.from < end && edge.to.at(-1) >= first && (edge.lane <= MOST_LANES || isNear(edge)));
  for (const edge of visible.sort((a, b) => isNear(a) - isNear(b))) {
    const side = x - 8 * edge.lane - (edge.lane && 2);
    const leave = `M${x} ${y(edge.from)}Q${side} ${y(edge.from)} ${side} ${y(edge.from) + 12}V${y(edge.to.at(-1)) - 12}`;
    const arrivals = edge.to.map((row) => `M${side} ${y(row) - 12}Q${side} ${y(row)} ${x} ${y(row)}`);
    drawing.append(shape("path", { d: leave + arrivals.join(""), class: isNear(edge) ? "near" : "" }));
  }
  for (let row = first; row < end; row++) {
    if (paintOf(row)) drawing.append(shape("circle", { cx: x, cy: y(row), r: 5, fill: paintOf(row) }));
  }
  return drawing;
}

/** What an earlier stage has written, if this is that. */
const written = (buffer) => buffers[buffer.source] ?? buffer;

buffers.forEach((buffer) => Object.assign(buffer, { writers: [], readers: [] }));
launches.forEach((launch, index) => {
  launch.index = index;
  launch.share = Math.max(launch.memory_share, launch.arithmetic_share);
  launch.bound = launch.memory_share >= launch.arithmetic_share ? "mem" : "math";
  launch.label = launch.name || launch.kind;
  launch.reads.forEach((buffer) => written(buffers[buffer]).readers.push(index));
  launch.writes.forEach((buffer) => buffers[buffer].writers.push(index));
});
const totalSeconds = sum(launches, (launch) => launch.seconds) || Infinity;
const meanShare = (some) => sum(some, (launch) => launch.share * launch.seconds) / sum(some, (launch) => launch.seconds) || 0;
