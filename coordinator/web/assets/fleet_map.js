// Every GPU of one model as a square on a canvas, in a grid of nodes. Ten thousand elements would
// be slow to keep fresh; ten thousand squares take a few milliseconds.
import { create, h, patch } from "./dom.js";
import { count } from "./format.js";
import { muted, nodePath, precision, state } from "./widgets.js";

// A held GPU below this is marked as idle.
export const IDLE_PERCENT = 5;
const STATE_WORDS = { f: "free", b: "busy", x: "faulty", d: "drained", u: "unavailable" };
// Up to so many squares in all: a square's side, the gap to the next, and the gap between nodes.
const SCALES = [
  { most: 64, side: 30, gap: 4, apart: 20, hasNames: true },
  { most: 480, side: 16, gap: 3, apart: 14, hasNames: true },
  { most: 2000, side: 11, gap: 2, apart: 7 },
  { most: 5000, side: 8, gap: 1, apart: 5 },
  { most: Infinity, side: 6, gap: 1, apart: 3 },
];
export const NO_CELLS = { size: 0, busy: 0, free: 0, idle: 0 };
const NAME_HEIGHT = 17;
const NAME_WIDTH = 96;

// Groups of { key, model, precision, blocks }, with counts. A block is { node, cells }, and a node
// without GPUs has one cell, for its CPU.
export function groupFleet(fleet) {
  const groups = new Map();
  const add = (kind, node, cell) => {
    const key = `${kind.precision} ${kind.model}`;
    if (!groups.has(key)) groups.set(key, { key, ...kind, blocks: [], ...NO_CELLS });
    const group = groups.get(key);
    if (group.blocks.at(-1)?.node !== node) group.blocks.push({ node, cells: [] });
    group.blocks.at(-1).cells.push(cell);
    group.size += 1;
    if (cell.state === "b") group.busy += 1;
    if (cell.state === "f") group.free += 1;
    if (isIdle(cell)) group.idle += 1;
  };
  for (const node of fleet.nodes) {
    node.kinds.forEach((kind, index) => {
      const job = fleet.jobs[node.jobs[index]];
      const use = node.utilization[index];
      add(fleet.kinds[kind], node, { index, state: node.states[index], job, use });
    });
    if (node.kinds.length) continue;
    const otherwise = { ready: "f", draining: "d" }[node.state] ?? "u";
    const kind = { model: "CPU only", precision: node.cpu_precision || "fp32", isCpu: true };
    add(kind, node, { state: node.job_count ? "b" : otherwise, use: -1 });
  }
  const order = (group) => `${group.isCpu ? 1 : 0} ${group.key}`;
  return [...groups.values()].sort((a, b) => order(a).localeCompare(order(b)));
}

const isIdle = (cell) => cell.state === "b" && cell.use >= 0 && cell.use < IDLE_PERCENT;

// Says whether the search highlights a cell of this node.
function matcher(search, group, node) {
  const has = (...words) => words.some((word) => word.toLowerCase().includes(search));
  if (has(node.name, node.state, group.model, group.precision)) return () => true;
  return (cell) =>
    has(STATE_WORDS[cell.state], isIdle(cell) ? "idle" : "") ||
    (cell.job && has(cell.job.id, cell.job.name, cell.job.owner));
}

function readColours(element, precisionName) {
  const style = getComputedStyle(element);
  const read = (name) => style.getPropertyValue(`--${name}`);
  const own = { solid: read(precisionName), pale: read(`${precisionName}-pale`) };
  return { ...own, bad: read("fault"), off: read("off"), paper: read("card"), text: read("muted") };
}

function drawCell(pen, colours, x, y, side, cell) {
  const fill = (colour, inset) => {
    pen.fillStyle = colour;
    const box = [x + inset, y + inset, side - 2 * inset, side - 2 * inset];
    if (side < 10) return pen.fillRect(...box);
    pen.beginPath();
    pen.roundRect(...box, box[2] / 6);
    pen.fill();
  };
  const slash = (from, to) => {
    pen.strokeStyle = colours.paper;
    pen.lineWidth = Math.max(side / 10, 1);
    pen.beginPath();
    pen.moveTo(x + from * side, y + 0.75 * side);
    pen.lineTo(x + to * side, y + 0.25 * side);
    pen.stroke();
  };
  fill({ b: colours.solid, f: colours.pale, x: colours.bad }[cell.state] ?? colours.off, 0);
  if (isIdle(cell)) fill(colours.paper, Math.round(side / 3));
  if ("xdu".includes(cell.state)) slash(0.25, 0.75);
  if (cell.state === "x") slash(0.75, 0.25);
}

function shortened(pen, text, width) {
  let kept = text;
  while (kept && pen.measureText(kept === text ? kept : `…${kept}`).width > width) {
    kept = kept.slice(1); // Nodes' names tend to differ at the end.
  }
  return kept === text ? text : `…${kept}`;
}

function describe({ node, cells }, pointed) {
  const row = (cell) =>
    h(
      "div.tip-row",
      { class: cell === pointed && "pointed" },
      muted(cell.index === undefined ? count(node.cpus, "core") : `GPU ${cell.index}`),
      h("span", {}, cell.job ? `${cell.job.name} · ${cell.job.owner}` : STATE_WORDS[cell.state]),
      h("span", {}, cell.job && precision(cell.job.precision)),
      muted(cell.use >= 0 && `${cell.use}%`),
    );
  return [
    h("div.tip-head", {}, h("b", {}, node.name), node.simulated && muted("simulated"), state(node.state)),
    node.state_reason && h("p", {}, node.state_reason),
    h("div.tip-rows", {}, cells.slice(0, 16).map(row)),
  ];
}

export class FleetMap {
  constructor() {
    this.canvas = create(
      h("canvas", {
        tabindex: 0,
        role: "application",
        onpointermove: (event) => this.select(...this.find(event)),
        onpointerleave: () => this.select(-1),
        onclick: (event) => this.open(this.find(event)[0]),
        onfocus: () => this.canvas.matches(":focus-visible") && this.select(0),
        onblur: () => this.select(-1),
        onkeydown: (event) => this.onKey(event),
      }),
    );
    this.cursor = create(h("div.cursor", { hidden: true }));
    this.tip = create(h("div.tip", { hidden: true, role: "status" }));
    this.element = create(h("div.map", {}, this.canvas, this.cursor, this.tip));
    this.selected = -1;
  }

  // Once the element is in the page. `total` counts the squares of all maps.
  draw(group, total, search) {
    const width = this.element.clientWidth;
    const look = [width, devicePixelRatio, document.documentElement.dataset.theme, search].join();
    if (group === this.group && look === this.look) return;
    Object.assign(this, { group, look });
    this.layOut(total, width);
    const { side, hasNames } = this.scale;
    const height = Math.ceil(group.blocks.length / this.perRow) * this.stepY - this.scale.apart;
    const ratio = Math.min(devicePixelRatio, 16000 / height);
    Object.assign(this.canvas, { width: width * ratio, height: height * ratio });
    this.canvas.style.height = `${height}px`;
    this.canvas.ariaLabel = `${group.model}: ${group.busy} of ${group.size} busy. Arrows choose a node.`;
    const pen = this.canvas.getContext("2d");
    const colours = readColours(this.element, group.precision);
    pen.scale(ratio, ratio);
    pen.font = `11px ${getComputedStyle(this.element).fontFamily}`;
    group.blocks.forEach(({ node, cells }, index) => {
      const [left, top] = this.cornerOf(index);
      pen.globalAlpha = 1;
      pen.fillStyle = node.state === "lost" || node.state === "unhealthy" ? colours.bad : colours.text;
      if (hasNames) pen.fillText(shortened(pen, node.name, this.blockWidth), left, top + 11);
      const matches = matcher(search, group, node);
      cells.forEach((cell, i) => {
        pen.globalAlpha = matches(cell) ? 1 : 0.12;
        const x = left + (i % this.columns) * this.pitch;
        const y = top + this.nameHeight + Math.floor(i / this.columns) * this.pitch;
        drawCell(pen, colours, x, y, side, cell);
      });
    });
    this.select(this.selected, this.pointed);
  }

  layOut(total, width) {
    this.scale = SCALES.find(({ most }) => total <= most);
    const { side, gap, apart, hasNames } = this.scale;
    const most = this.group.blocks.reduce((n, { cells }) => Math.max(n, cells.length), 1);
    this.pitch = side + gap;
    this.columns = Math.min(most, hasNames || most > 16 ? 8 : 4);
    this.nameHeight = hasNames ? NAME_HEIGHT : 0;
    this.blockWidth = Math.max(this.columns * this.pitch - gap, hasNames ? NAME_WIDTH : 0);
    this.stepX = this.blockWidth + apart;
    this.stepY = this.nameHeight + Math.ceil(most / this.columns) * this.pitch - gap + apart;
    this.perRow = Math.max(Math.floor((width + apart) / this.stepX), 1);
  }

  cornerOf(index) {
    return [(index % this.perRow) * this.stepX, Math.floor(index / this.perRow) * this.stepY];
  }

  // The block and the cell under the pointer.
  find({ offsetX: x, offsetY: y }) {
    const column = Math.floor(x / this.stepX);
    const row = Math.floor(((y % this.stepY) - this.nameHeight) / this.pitch);
    const across = Math.min(Math.floor((x % this.stepX) / this.pitch), this.columns - 1);
    const block = column < this.perRow ? Math.floor(y / this.stepY) * this.perRow + column : -1;
    return [block, row * this.columns + across];
  }

  select(index, pointed) {
    const block = this.group.blocks[index];
    Object.assign(this, { selected: block ? index : -1, pointed });
    this.cursor.hidden = this.tip.hidden = !block;
    this.canvas.style.cursor = block ? "pointer" : "";
    if (!block) return;
    const [left, top] = this.cornerOf(index);
    const height = this.stepY - this.scale.apart;
    const box = { left, top, width: this.blockWidth, height };
    for (const name in box) this.cursor.style[name] = `${box[name]}px`;
    patch(this.tip, describe(block, block.cells[pointed]));
    const { offsetWidth, offsetHeight } = this.tip;
    const below = top + height + 8;
    const fits = this.element.getBoundingClientRect().top + below + offsetHeight < innerHeight;
    this.tip.style.left = `${Math.max(Math.min(left, this.element.clientWidth - offsetWidth), 0)}px`;
    this.tip.style.top = `${fits ? below : top - offsetHeight - 8}px`;
  }

  open(index) {
    const block = this.group.blocks[index];
    if (block) location.hash = nodePath(block.node.name);
  }

  onKey(event) {
    if (event.key === "Enter") return this.open(this.selected);
    const last = this.group.blocks.length - 1;
    const { perRow } = this;
    const steps = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -perRow, ArrowDown: perRow };
    const step = { ...steps, Home: -last, End: last + 1 }[event.key];
    if (step === undefined) return;
    event.preventDefault();
    this.select(Math.min(Math.max(this.selected + step, 0), last));
    this.cursor.scrollIntoView({ block: "nearest" });
  }
}
