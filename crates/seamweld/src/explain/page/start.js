// The heading, and what ties the parts together. The address keeps the tab and the launch, as in `#Kernels/12`.

function choose(index, isNewList = false) {
  state.launch = index;
  if (isNewList) openList();
  revealChosen();
  drawList();
  drawCharts();
  if (launches[index]) inspect(launches[index]);
  // A page that another has embedded may not change its address.
  if (top === window) history.replaceState(null, "", `#${encodeURIComponent(state.tab)}/${index}`);
}

function showHeading() {
  const weights = buffers.filter((buffer) => buffer.home === "weights");
  byId("title").textContent = data.title;
  byId("setting").textContent = [data.device, data.target, data.threads && count(data.threads, "thread"), ...data.inputs].filter(Boolean).join("  ·  ");
  const nodes = sum(launches, (launch) => launch.nodes.length);
  byId("figures").append(...[
    figure(time(data.seconds), launches.length > 1 ? `a call (its launches: ${time(totalSeconds)})` : "a call"),
    meanShare(launches) && figure(percent(meanShare(launches)), "of the limits"),
    figure(count(launches.length, "launch", "launches"), nodes ? `fuse ${count(nodes, "node")}` : "a call"),
    figure(count(kernels.length, "kernel"), stages.length > 1 ? `in ${count(stages.length, "stage")}` : "compiled"),
    arenaBytes && figure(scaled(arenaBytes, "B"), "arena"),
    weights.length && figure(scaled(sum(weights, (buffer) => buffer.bytes), "B"), "weights"),
  ].filter(Boolean));
  const kinds = [...groupBy(launches, (launch) => launch.kind)].map(([kind, own]) => [kind, sum(own, (launch) => launch.seconds) / totalSeconds]);
  byId("legend").append(...kinds.sort((a, b) => b[1] - a[1]).map(([kind, share]) => make("span", dot(kind), `${kind} ${percent(share)}`)));
  const reused = `${count(arena.boxes.length, "intermediate")} of ${scaled(sum(arena.boxes, (box) => box.buffer.bytes), "B")} in all, each at its offset`;
  const loops = stages.some((stage) => stage.runs > 1) ? "; a loop shows its first trip" : "";
  byId("arena-note").textContent = arenaBytes ? reused + loops : "no intermediate is stored";
}

function start() {
  const [tab, number] = location.hash.slice(1).split("/");
  const slowest = most(launches, (launch) => launch.seconds);
  state.tab = Object.keys(LISTS).find((name) => encodeURIComponent(name) === tab) ?? state.tab;
  showHeading();
  drawCharts();
  [timeline, arena].forEach(listenTo);
  choose(launches[Number(number)]?.index ?? launches.findIndex((launch) => launch.seconds === slowest), true);
  byId("list").onscroll = drawList;
  byId("search").oninput = (event) => {
    state.search = event.target.value;
    choose(state.launch, true);
  };
  document.onkeydown = (event) => {
    const action = { ArrowDown: () => step(1), ArrowUp: () => step(-1), "/": event.target !== byId("search") && (() => byId("search").focus()) }[event.key];
    if (action) event.preventDefault();
    if (action) action();
  };
  window.onresize = matchMedia("(prefers-color-scheme: dark)").onchange = () => choose(state.launch);
}

start();
