// The tabs under the charts. Only the rows in sight exist, so a list may have any length.

const VIEWS = new Set(["view", "reshape", "pack", "iota", "size"]);
const reasonsOf = (launch) => [...new Set(launch.writes.map((buffer) => buffers[buffer].reason).filter(Boolean))].join("; ");

function operationsOf(launch) {
  const working = launch.nodes.filter((node) => node.operands.length && !VIEWS.has(node.operation));
  const counted = [...groupBy(working, (node) => node.operation)].map(([name, own]) => (own.length > 1 ? `${name} ×${own.length}` : name));
  if (launch.kind === "scatter") counted.push("scatter");
  return counted.join(", ") || (launch.kind === "elementwise" ? "copy" : "");
}

function matches(launch) {
  launch.words ??= [launch.label, launch.kind, launch.summary, `k${launch.kernel}`, reasonsOf(launch), launch.tuned && "tuned",
    ...launch.nodes.flatMap((node) => [node.origin, node.operation])].join("\n").toLowerCase();
  return launch.words.includes(state.search.trim().toLowerCase());
}

const shareCell = (share, bound) => (share ? meter(share, grade(share), `${percent(share)} ${bound}`) : cell("–", ".number.faint"));

/** The launches in their order, with an edge for each value that passes through memory. */
function graphList() {
  const found = launches.filter(matches);
  const opensStage = (launch, index) => stages.length > 1 && launch.stage !== found[index - 1]?.stage;
  const rows = found.flatMap((launch, index) => (opensStage(launch, index) ? [{ opens: launch.stage }, launch] : [launch]));
  const rowOf = new Map(rows.map((row, number) => [row.index, number]));
  const edges = buffers.flatMap(({ writers, readers }) => writers.filter((writer) => rowOf.has(writer)).map((writer) => (
    { from: rowOf.get(writer), to: readers.filter((reader) => reader > writer && rowOf.has(reader)).map((reader) => rowOf.get(reader)) }
  ))).filter((edge) => edge.to.length);
  const [lanes, slowest] = [assignLanes(edges), most(launches, (launch) => launch.seconds)];
  const stageRow = (number) => {
    const { role, runs } = stages[number];
    return make("div.row.stage", cell(`Stage ${number}: ${role}${runs > 1 ? `, ${count(runs, "trip")}` : ""}`));
  };
  const launchRow = (launch) => make("div.row", { onclick: () => choose(launch.index) },
    cell(`${launch.index}`, ".number.faint"), path(launch.label), cell(operationsOf(launch)), cell(reasonsOf(launch), ".faint"),
    meter(launch.seconds / slowest, colour(launch.kind), time(launch.seconds)), shareCell(launch.share, launch.bound));
  return {
    rows,
    columns: `${9 * `${launches.length}`.length}px 5fr 5fr 6fr 4.8rem 5.2rem`,
    gutter: gutterWidth(lanes),
    titles: ["#", "Ends in", "Fused", "Not fused further, because", "Time", "Of its limit"],
    numbers: [0, 4, 5],
    isChosen: (row) => row.index === state.launch,
    render: (row) => ("opens" in row ? stageRow(row.opens) : launchRow(row)),
    draw: (range) => drawEdges(edges, lanes, range, (row) => rows[row].kind && colour(rows[row].kind), rowOf.get(state.launch)),
  };
}

function kernelList() {
  const seconds = (own) => sum(own, (launch) => launch.seconds);
  const rows = [...groupBy(launches.filter(matches), (launch) => launch.kernel).values()].sort((a, b) => seconds(b) - seconds(a));
  return {
    rows,
    columns: "3.6rem 5fr 3fr 4rem 5.2rem 3.2rem 5.2rem",
    titles: ["Kernel", "Loops and tiling", "Fused", "Launches", "Time", "Of call", "Of its limit"],
    numbers: [3, 4, 5, 6],
    isChosen: (own) => own[0].kernel === launches[state.launch].kernel,
    render: (own) => make("div.row", { onclick: () => choose(own[0].index) },
      make("span", dot(own[0].kind), `k${own[0].kernel}`), cell(own[0].summary), cell(operationsOf(own[0]), ".faint"), cell(`${own.length}`, ".number"),
      meter(seconds(own) / seconds(rows[0]), colour(own[0].kind), time(seconds(own))), cell(percent(seconds(own) / totalSeconds), ".number"),
      shareCell(meanShare(own), own[0].bound)),
  };
}

function reasonList() {
  const stored = buffers.filter((buffer) => buffer.offset !== null && buffer.writers.some((writer) => matches(launches[writer])));
  const bytes = (own) => sum(own, (buffer) => buffer.bytes);
  const rows = [...groupBy(stored, (buffer) => buffer.reason).values()].sort((a, b) => bytes(b) - bytes(a));
  const largest = (own) => own.reduce((best, buffer) => (buffer.bytes > best.bytes ? buffer : best));
  const showAll = (own) => {
    Object.assign(state, { tab: "Graph", search: own[0].reason });
    choose(largest(own).writers[0], true);
  };
  return {
    rows,
    columns: "4fr 4rem 7rem 4fr",
    titles: ["A value is stored, and not fused with its readers, because", "Values", "Bytes", "The largest"],
    numbers: [1, 2],
    isChosen: () => false,
    render: (own) => make("div.row", { onclick: () => showAll(own) }, cell(own[0].reason), cell(`${own.length}`, ".number"),
      meter(bytes(own) / bytes(rows[0]), colour("accent"), scaled(bytes(own), "B")), path(largest(own).name)),
  };
}

function limitsPage() {
  const { bandwidths, arithmetic } = data.limits;
  const rates = (title, figures) => figures.length > 0 && [make("h3", title), make("dl.figures", figures)];
  const assumptions = ({ guards }, number) => guards.length > 0 && make("p", stages.length > 1 && `Stage ${number}: `, guards.join(";  "));
  return make("div.prose",
    rates("Memory", bandwidths.map(([size, rate]) => figure(scaled(rate, "B/s"), `from ${scaled(size, "B")}`))),
    rates("Arithmetic", arithmetic.map(([name, rate]) => figure(scaled(rate, "op/s"), name))),
    make("h3", "Method"), data.method.map((text) => make("p", text)),
    stages.some((stage) => stage.guards.length) && make("h3", "Sizes, and what the plan assumes of them"), stages.map(assumptions));
}

const LISTS = { Graph: graphList, Kernels: kernelList, "Not fused": reasonList, "Limits and method": () => null };
let list = null;

function openList() {
  list = LISTS[state.tab]();
  const openTab = (tab) => {
    state.tab = tab;
    choose(state.launch, true);
  };
  byId("tabs").replaceChildren(...tabs(Object.keys(LISTS).map((name) => [name, name]), state.tab, openTab));
  byId("search").value = state.search;
  byId("browser").style.cssText = list ? `--columns: ${list.columns}; --gutter: ${list.gutter ?? 19}px` : "";
  const title = (text, index) => cell(text, list.numbers.includes(index) ? ".number" : "");
  byId("heading").replaceChildren(list ? make("div.row", list.titles.map(title)) : "");
  const sheet = () => (list.rows.length ? make("div.sheet", { style: `height: ${list.rows.length * ROW}px` }) : make("p.empty", state.search ? "Nothing matches." : "There are none."));
  byId("list").replaceChildren(list ? sheet() : limitsPage());
  byId("heading").style.paddingRight = `${byId("list").offsetWidth - byId("list").clientWidth}px`;
}

function drawList() {
  if (!list?.rows.length) return;
  const { scrollTop, clientHeight, firstChild } = byId("list");
  const first = Math.max(0, Math.floor(scrollTop / ROW) - 10);
  const end = Math.min(list.rows.length, first + Math.ceil(clientHeight / ROW) + 20);
  const placed = (row, offset) => {
    const element = list.render(row);
    element.style.top = `${(first + offset) * ROW}px`;
    element.classList.toggle("chosen", list.isChosen(row));
    return element;
  };
  firstChild.replaceChildren(...list.rows.slice(first, end).map(placed), list.draw?.([first, end]) ?? "");
}

function revealChosen() {
  const [box, top] = [byId("list"), ROW * (list?.rows.findIndex(list.isChosen) ?? -1)];
  if (top >= 0 && (top < box.scrollTop || top + ROW > box.scrollTop + box.clientHeight)) box.scrollTop = top - ROW * Math.floor(box.clientHeight / ROW / 2);
}

/** Chooses the launch of the row above or below. */
function step(direction) {
  const rows = (list?.rows ?? []).filter((row) => !("opens" in row));
  const next = [rows[rows.findIndex((row) => list.isChosen(row)) + direction]].flat()[0];
  if (next?.index !== undefined) choose(next.index);
}
