// All about the chosen launch.

const MOST_LINKS = 8;

function gauges(launch) {
  const once = launch.seconds / Math.max(1, stages[launch.stage].runs);
  const gauge = (name, share, amount, unit) => share && make("div.gauge", make("span", name), meter(share, grade(share)),
    make("span", scaled(amount / once, unit), ", ", make("b", percent(share)), ` of ${scaled(amount / once / share, unit)}`));
  return [gauge("Memory", launch.memory_share, launch.bytes, "B/s"), gauge("Arithmetic", launch.arithmetic_share, launch.operations, "op/s")];
}

/** The nodes of a launch as a graph, from the values that it loads. Constants and views are folded into its edges. */
function fusedGroup(launch) {
  const own = new Map(launch.nodes.map((node) => [node.value, node]));
  const loaded = new Map(launch.reads.map((number) => [buffers[number].value, buffers[number]]));
  const stored = new Set(launch.writes.map((number) => buffers[number].value));
  const [rows, rowOf] = [[], new Map()];
  const source = (value) => {
    if (!rowOf.has(value) && !own.has(value) && loaded.has(value)) {
      const { tensor, name, home } = loaded.get(value);
      rowOf.set(value, rows.push({ operation: home === "weights" ? "weights" : "load", tensor, origin: name, sources: [], isLoad: true }) - 1);
    }
    return rowOf.get(value) ?? [];
  };
  for (const node of launch.nodes) {
    const sources = node.operands.flatMap(source);
    if (stored.has(node.value) || (node.operands.length && !VIEWS.has(node.operation))) rowOf.set(node.value, rows.push({ ...node, sources }) - 1);
    else if (sources.length) rowOf.set(node.value, sources[0]);
  }
  const uses = groupBy(rows.flatMap((row, to) => row.sources.map((from) => ({ from, to }))), (use) => use.from);
  const edges = [...uses].map(([from, all]) => ({ from, to: all.map((use) => use.to) }));
  if (rows.length === 0) return [];
  const lanes = assignLanes(edges);
  const line = (row, number) => make("div.row", { style: `top: ${number * ROW}px` },
    make(row.isLoad ? "span.faint" : "b", row.operation, stored.has(row.value) && make("span.faint", ", store")), cell(row.tensor, ".faint"), path(row.origin));
  return make("div.sheet", { style: `height: ${rows.length * ROW}px; margin-left: -10px; --columns: 7rem 2fr 3fr; --gutter: ${gutterWidth(lanes)}px` },
    rows.map(line), drawEdges(edges, lanes, [0, rows.length], (row) => colour(rows[row].isLoad ? "check" : launch.kind)));
}

function bufferEntry(buffer, word) {
  const others = (word === "from" ? buffer.writers : buffer.readers).filter((index) => index !== state.launch);
  const link = (index) => make("button", `#${index}`, { title: launches[index].label, onclick: () => choose(index) });
  const place = buffer.home !== "arena" && others.length === 0 && buffer.home;
  return make("div.buffer", make("div", buffer.name, " ", make("span.faint", [buffer.tensor, scaled(buffer.bytes, "B"), place].filter(Boolean).join(" · "))),
    others.length > 0 && make("div", make("span.faint", `${word} `), others.slice(0, MOST_LINKS).map(link),
      others.length > MOST_LINKS && `and ${others.length - MOST_LINKS} more `, make("span.faint", "not fused: "), buffer.reason));
}

function code(launch) {
  const box = make("div");
  const show = (kind) => {
    state.code = kind;
    const names = [["assembly", data.threads ? "Machine code" : "PTX"], ["ir", "Kernel IR"]];
    box.replaceChildren(make("div", { role: "tablist" }, tabs(names, kind, show)), make("pre", kernels[launch.kernel][kind]));
  };
  show(state.code);
  return box;
}

function inspect(launch) {
  const { runs } = stages[launch.stage];
  const sharers = launches.filter((other) => other.kernel === launch.kernel).length;
  const section = (title, ...parts) => parts.flat().length > 0 && [make("h3", title), ...parts.flat()];
  byId("inspector").replaceChildren(make("div",
    make("h2", dot(launch.kind), `#${launch.index} `, make("bdi", launch.label)),
    make("p", launch.summary), launch.tuned && make("p", `Tuning chose ${launch.tuned}.`),
    make("dl.figures",
      figure(time(launch.seconds), runs > 1 ? `in ${count(runs, "trip")}` : "time"), figure(percent(launch.seconds / totalSeconds), "of the call"),
      figure(launch.tiles.toLocaleString("en"), launch.tiles === 1 ? "tile" : "tiles"),
      figure(launch.threads, !data.threads ? "threads a tile" : launch.threads === 1 ? "thread" : "threads"),
      figure(scaled(launch.scratch_bytes, "B"), data.threads ? "scratch" : "shared"), figure(scaled(launch.bytes, "B"), "moved"),
      launch.operations > 0 && figure(scaled(launch.operations, "op"), "computed")),
    gauges(launch),
    section("Fused group, without its views", fusedGroup(launch)),
    section("Reads", launch.reads.map((number) => bufferEntry(written(buffers[number]), "from"))),
    section("Writes", launch.writes.map((number) => bufferEntry(buffers[number], "to"))),
    section(`Kernel k${launch.kernel}${sharers > 1 ? `, which ${sharers} launches share` : ""}`, code(launch))));
}
