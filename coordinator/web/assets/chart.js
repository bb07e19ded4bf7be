// One metric by step: a line for each attempt, in a band from its lowest to its highest values.
import { create, h, patch } from "./dom.js";
import { number, whole } from "./format.js";

// Round values that enclose the range.
function ticksOver(low, high) {
  if (!(high - low > Math.abs(high) * 1e-6)) {
    const room = Math.abs(high) / 2 || 1;
    [low, high] = [low - room, high + room];
  }
  const rough = high / 4 - low / 4;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * ([1, 2, 2.5, 5].find((m) => m * unit >= rough) ?? 10);
  const first = Math.floor(low / step);
  const count = Math.ceil(high / step) - first + 1;
  return count > 1 && count < 9 ? Array.from({ length: count }, (_, i) => (first + i) * step) : [low, high];
}

export class Chart {
  constructor() {
    this.element = create(h("figure.chart", {}));
  }

  // `curves` are the API's Series of one metric.
  show(title, curves) {
    if (curves === this.curves) return this.element;
    Object.assign(this, { title, curves });
    this.points = curves.flatMap(({ attempt, steps, means }) =>
      steps.map((step, i) => ({ attempt, step, value: means[i] })),
    );
    this.draw();
    return this.element;
  }

  point(index) {
    this.index = index;
    this.draw();
  }

  draw() {
    const { curves, points } = this;
    const broken = curves.reduce((n, curve) => n + curve.not_finite, 0);
    const pointed = points[this.index];
    const shown = pointed ?? points.at(-1);
    const caption = h(
      "figcaption",
      {},
      h("span.label", {}, this.title),
      broken > 0 && h("span.bad", {}, `${whole(broken)} not finite`),
      shown && h("span.muted", {}, curves.length > 1 && `attempt ${shown.attempt} · `, `step ${whole(shown.step)}`),
      shown && h("b", {}, number(shown.value)),
    );
    patch(this.element, [caption, shown && this.plot(shown, Boolean(pointed))]);
  }

  plot(shown, isPointed) {
    const { curves, points } = this;
    const steps = points.map((point) => point.step);
    const [first, last] = [Math.min(...steps), Math.max(...steps)];
    const ticks = ticksOver(
      Math.min(...curves.flatMap((curve) => curve.lows)),
      Math.max(...curves.flatMap((curve) => curve.highs)),
    );
    const x = (step) => (100 * (step - first)) / (last - first || 1);
    const y = (value) => 100 * (1 - (value / 2 - ticks[0] / 2) / (ticks.at(-1) / 2 - ticks[0] / 2));
    const trace = (curve, values) =>
      curve.steps.map((step, i) => `${x(step).toFixed(2)} ${y(values[i]).toFixed(2)}`);
    const drawing = (curve) => [
      h("path.band", { d: `M${[...trace(curve, curve.highs), ...trace(curve, curve.lows).reverse()].join("L")}Z` }),
      h("path.curve", { class: curve !== curves.at(-1) && "earlier", d: `M${trace(curve, curve.means).join("L")}` }),
    ];
    const onpointermove = (event) => {
      const box = event.currentTarget.getBoundingClientRect();
      const step = first + ((event.clientX - box.left) / box.width) * (last - first);
      const distances = steps.map((other) => Math.abs(other - step));
      this.point(distances.lastIndexOf(Math.min(...distances)));
    };
    const onkeydown = (event) => {
      const end = points.length - 1;
      const move = { ArrowLeft: -1, ArrowRight: 1, Home: -end, End: end }[event.key];
      if (move === undefined) return;
      event.preventDefault();
      this.point(Math.min(Math.max((this.index ?? end) + move, 0), end));
    };
    const leave = () => this.point(undefined);
    const label = `${this.title}: from ${number(points[0].value)} to ${number(points.at(-1).value)}`;
    return h(
      "div.plot",
      { tabindex: 0, role: "img", "aria-label": label, onpointermove, onkeydown, onpointerleave: leave, onblur: leave },
      h(
        "svg",
        { viewBox: "0 0 100 100", preserveAspectRatio: "none" },
        ticks.map((tick) => h("line", { x1: 0, x2: 100, y1: y(tick), y2: y(tick) })),
        isPointed && h("line.pointer", { x1: x(shown.step), x2: x(shown.step), y1: 0, y2: 100 }),
        curves.filter((curve) => curve.steps.length).map(drawing),
      ),
      ticks.map((tick) => h("span.tick", { style: { top: `${y(tick)}%` } }, number(tick))),
      ticksOver(first, last)
        .filter((step) => Number.isInteger(step) && step >= first && step <= last)
        .map((step) => h("span.step", { style: { left: `${x(step)}%` } }, number(step))),
      h("i.dot", { style: { left: `${x(shown.step)}%`, top: `${y(shown.value)}%` } }),
    );
  }
}
