// The timeline and the arena. They share an axis of time, in nanoseconds.

const MARGIN = 64;
const wholeCall = [0, most(data.tasks, (task) => task[3]) || 1];
const workers = 1 + most(data.tasks, (task) => task[1]);
let span = wholeCall;

/** When each launch first ran. A launch of a loop, or one that is not on the timeline, follows the one before it. */
const launchSpans = (() => {
  const spans = launches.map(() => [Infinity, 0]);
  for (const [launch, , start, end] of data.tasks) spans[launch] = [Math.min(spans[launch][0], start), Math.max(spans[launch][1], end)];
  launches.forEach(({ stage, seconds }, index) => {
    if (spans[index][0] === Infinity) spans[index] = Array(2).fill(index ? spans[index - 1][1] : 0);
    if (stages[stage].runs > 1) spans[index][1] = spans[index][0] + (1e9 * seconds) / stages[stage].runs;
  });
  return spans;
})();

const describeLaunch = ({ index, label, summary, seconds }) => `#${index} ${label}\n${summary}\n${time(seconds)}`;

/** Each chart is boxes, with a range of time and a range of its own scale. */
const timeline = {
  canvas: byId("timeline"),
  height: Math.min(18 * workers, 132),
  scale: workers,
  labels: workers > 8 ? [[0.5 * workers, count(workers, data.threads ? "thread" : "block")]]
    : Array.from({ length: workers }, (_, worker) => [worker + 0.5, data.threads ? `thread ${worker}` : "GPU"]),
  boxes: data.tasks.map(([launch, worker, start, end]) => ({ launch, start, end, low: worker, high: worker + 1 })),
  isChosen: (box) => box.launch === state.launch,
  describe: (box) => describeLaunch(launches[box.launch]),
};

const arenaBytes = most(stages, (stage) => stage.arena_bytes);
const arena = {
  canvas: byId("arena"),
  height: arenaBytes ? 84 : 0,
  hasAxis: true,
  boxes: buffers.filter((buffer) => buffer.offset !== null).map((buffer) => {
    const users = [...buffer.writers, ...buffer.readers].sort((a, b) => a - b);
    const [start, end] = [launchSpans[users[0]][0], launchSpans[users.at(-1)][1]];
    return { buffer, users, launch: users[0], start, end, low: buffer.offset, high: buffer.offset + buffer.bytes };
  }),
  isChosen: (box) => box.users.includes(state.launch),
  describe: ({ buffer }) => `${buffer.name}\n${buffer.tensor} ${scaled(buffer.bytes, "B")}\nStored because ${buffer.reason}`,
};

const across = (chart, moment) => MARGIN + ((moment - span[0]) / (span[1] - span[0])) * (chart.canvas.clientWidth - MARGIN);
const momentAt = (chart, x) => span[0] + ((x - MARGIN) / (chart.canvas.clientWidth - MARGIN)) * (span[1] - span[0]);

function rectangle(chart, { start, end, low, high }) {
  const [left, right] = [Math.max(MARGIN, across(chart, start)), Math.min(chart.canvas.clientWidth, across(chart, end))];
  const [top, bottom] = [low, high].map((level) => (level / chart.scale) * chart.height);
  const lessGap = (length) => (length > 4 ? length - 1 : Math.max(length, 0.6));
  return [left, top, lessGap(right - left), lessGap(bottom - top)];
}

const visibleBoxes = (chart) => chart.boxes.filter((box) => box.end >= span[0] && box.start <= span[1]);

function drawChart(chart) {
  const { canvas } = chart;
  const [style, height] = [getComputedStyle(canvas), chart.height + (chart.hasAxis ? 18 : 0)];
  const paints = new Map();
  const paint = (name) => paints.get(name) ?? paints.set(name, style.getPropertyValue(`--${name}`)).get(name);
  canvas.style.height = `${height}px`;
  [canvas.width, canvas.height] = [canvas.clientWidth, height].map((length) => length * devicePixelRatio);
  const pen = Object.assign(canvas.getContext("2d"), { font: `11px ${style.fontFamily}`, textBaseline: "middle", fillStyle: paint("wash") });
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.fillRect(MARGIN, 0, canvas.clientWidth, chart.height);
  const boxes = visibleBoxes(chart);
  for (const box of boxes) {
    Object.assign(pen, { fillStyle: paint(launches[box.launch].kind), globalAlpha: chart.isChosen(box) ? 1 : 0.62 });
    pen.fillRect(...rectangle(chart, box));
  }
  Object.assign(pen, { globalAlpha: 1, strokeStyle: paint("ink"), fillStyle: paint("faint"), textAlign: "right" });
  const chosen = boxes.filter(chart.isChosen);
  if (chosen.length <= 32) chosen.forEach((box) => pen.strokeRect(...rectangle(chart, box)));
  for (const [level, text] of chart.labels) pen.fillText(text, MARGIN - 6, (level / chart.scale) * chart.height);
  if (chart.hasAxis) drawAxis(chart, pen);
}

function drawAxis(chart, pen) {
  const rough = (110 * (span[1] - span[0])) / chart.canvas.clientWidth;
  const step = [1, 2, 5, 10].map((digit) => digit * 10 ** Math.floor(Math.log10(rough))).find((own) => own >= rough);
  const [factor, unit] = span[1] >= 2e6 ? [1e6, "ms"] : [1e3, "µs"];
  pen.textAlign = "left";
  for (let tick = Math.ceil(span[0] / step); tick * step < span[1] - step / 3; tick++) {
    const x = across(chart, tick * step);
    pen.fillRect(x, chart.height, 1, 14);
    pen.fillText(`${Number(((tick * step) / factor).toPrecision(8))} ${unit}`, x + 4, chart.height + 10);
  }
}

/** The arena is shown only as far as it is used in this span, so that small values can be seen. */
function drawCharts() {
  arena.scale = most(visibleBoxes(arena), (box) => box.high);
  arena.labels = arena.scale ? [[0.07 * arena.scale, "0"], [0.93 * arena.scale, scaled(arena.scale, "B")]] : [];
  [timeline, arena].forEach(drawChart);
}

function showSpan(start, length) {
  length = Math.min(wholeCall[1], Math.max(100, length));
  start = Math.max(0, Math.min(start, wholeCall[1] - length));
  span = [start, start + length];
  drawCharts();
}

function boxAt(chart, { offsetX, offsetY }) {
  return visibleBoxes(chart).findLast((box) => {
    const [x, y, width, height] = rectangle(chart, box);
    return offsetX >= x - 1 && offsetX <= x + width + 1 && offsetY >= y - 1 && offsetY <= y + height + 1;
  });
}

function showTip(text, { clientX, clientY }) {
  const tip = Object.assign(byId("tip"), { hidden: !text, textContent: text });
  tip.style.cssText = `left: ${Math.max(0, Math.min(clientX + 12, innerWidth - tip.offsetWidth - 8))}px; top: ${clientY + 16}px`;
}

function listenTo(chart) {
  let dragged = 0;
  const onwheel = (event) => {
    event.preventDefault();
    const [moment, factor] = [momentAt(chart, event.offsetX), Math.exp(event.deltaY / 400)];
    showSpan(moment - (moment - span[0]) * factor, (span[1] - span[0]) * factor);
  };
  const onpointermove = (event) => {
    const box = !event.buttons && boxAt(chart, event);
    showTip(box ? chart.describe(box) : "", event);
    dragged += event.buttons && Math.abs(event.movementX);
    if (event.buttons) showSpan(momentAt(chart, MARGIN - event.movementX), span[1] - span[0]);
  };
  const onclick = (event) => {
    const box = dragged < 4 && boxAt(chart, event);
    if (box) choose(box.launch);
  };
  Object.assign(chart.canvas, {
    onwheel,
    onpointermove,
    onclick,
    onpointerdown: () => (dragged = 0),
    onpointerleave: (event) => showTip("", event),
    ondblclick: () => showSpan(0, Infinity),
  });
}
