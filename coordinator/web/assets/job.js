// One job: how it is doing, in which precision, what went wrong, and what it wrote.
import { call, owns } from "./api.js";
import { Chart } from "./chart.js";
import { h } from "./dom.js";
import { PRECISIONS, count, moment, percent, sentence, span, whole } from "./format.js";
import { progressMeter } from "./jobs.js";
import { Logs } from "./logs.js";
import {
  card, confirm, empty, facts, heading, muted, nodeLink, notice, precision, prose, state, table, tag, tile,
} from "./widgets.js";

const CHARTS_AT_FIRST = 2;
const MOST_ATTEMPTS = 50;
const MOST_NODES = 6;
const OWN_RATE = "steps per second, since this page opened";

const isRate = (name) => /per[_ ]sec|throughput|\/s$/.test(name);
const paragraph = (text) => text && h("p", {}, prose(sentence(text)));
const shellWord = (word) => (/^[\w./=:,@%+-]+$/.test(word) ? word : `'${word}'`);

// A job's events have no times, so for one that reports no rate the page takes its own.
class StepRate {
  curve = { steps: [], means: [], not_finite: 0 };

  note(job) {
    const now = { step: Number(job.progress?.step ?? 0), time: performance.now() };
    const last = this.last;
    if (last?.step === now.step) return;
    // When the first step that it saw was reached is not known.
    this.last = { ...now, isTimed: Boolean(last) };
    if (!last?.isTimed || now.step < last.step) return;
    const rate = (1000 * (now.step - last.step)) / (now.time - last.time);
    const means = [...this.curve.means, rate].slice(-400);
    const steps = [...this.curve.steps, now.step].slice(-400);
    this.curve = { ...this.curve, steps, means, lows: means, highs: means };
    this.curves = [this.curve];
  }
}

function stopButton(view, job) {
  const stop = (no_save) => () => call("stop", { job: job.id, no_save });
  const isRunning = job.state === "running";
  const choices = isRunning
    ? [["Kill at once", stop(true)], ["Save and stop", stop(false)]]
    : [["Stop", stop(false)]];
  const effect = isRunning ? "Its ranks are asked to save and exit." : "It leaves the queue.";
  return h("button", { onclick: () => confirm(view, `Stop ${job.name}?`, effect, choices) }, "Stop");
}

function precisionTile(job, placement) {
  const observed = job.progress?.precision;
  const isEmulated = PRECISIONS.includes(observed) && placement?.native_precisions.includes(observed) === false;
  return tile(
    "Precision",
    h(
      "span.precisions",
      {},
      h("span", {}, precision(job.precision), h("small", {}, "assigned")),
      h("span", {}, precision(observed), h("small", { class: isEmulated && "bad" }, isEmulated ? "observed, emulated" : "observed")),
    ),
    h("div.note", {}, placement?.precision_reason ?? `accepts ${job.spec.precision.join(", ")}`),
  );
}

function tiles(job) {
  const placement = job.attempts.at(-1)?.placement;
  const step = Number(job.progress?.step ?? 0);
  const total = Number(job.progress?.total_steps ?? 0);
  const models = new Set(placement?.nodes.flatMap((share) => share.device_models));
  const gpus = job.spec.resources?.gpus;
  return h(
    "div.tiles",
    {},
    precisionTile(job, placement),
    tile(
      "Step",
      step ? [whole(step), total > 0 && h("small", {}, ` of ${whole(total)}`)] : "–",
      progressMeter(job),
      h("div.note", {}, job.checkpoint && `saved ${job.checkpoint}`),
    ),
    tile(
      "Devices",
      placement ? count(placement.world_size, gpus ? "GPU" : "rank") : gpus ? count(gpus, "GPU") : "CPU",
      h("div.note", {}, placement && `${[...models].join(", ") || "CPU"} on ${count(placement.nodes.length, "node")}`),
    ),
    tile(
      placement ? "Time" : "Waited",
      span(job.attempts[0]?.start_time ?? job.submit_time, job.end_time),
      h("div.note", {}, job.goodput && `${percent(job.goodput.ratio)} goodput · ${count(job.attempts.length, "attempt")}`),
    ),
  );
}

function whyWaiting(why) {
  const columns = [
    ["Hardware", (row) => row.hardware],
    ["GPUs", (row) => whole(row.gpus), "number"],
    ["Nodes", (row) => whole(row.nodes), "number"],
    ["In the way", (row) => row.reason, "prose"],
  ];
  const remarks = [
    why.summary,
    why.reason,
    why.place > 0 && `it is number ${why.place} in line`,
    why.estimated_start && `it should start by ${moment(why.estimated_start)}`,
  ];
  return notice(
    "waiting",
    "Why it waits",
    paragraph(remarks.filter(Boolean).map((text) => `${sentence(text)}.`).join(" ")),
    why.obstacles.length > 0 && table(columns, why.obstacles, (row) => row.hardware + row.reason),
    why.hint && h("p", {}, h("b", {}, "Hint: "), prose(why.hint)),
  );
}

function rootCause(cause) {
  return notice(
    "bad",
    "Root cause",
    paragraph(cause.message),
    h("p.muted", {}, tag(cause.kind), " ", cause.node && nodeLink(cause.node), " ", cause.device),
    cause.output && h("pre", { tabindex: 0 }, cause.output),
    cause.next_step && h("p", {}, h("b", {}, "Next: "), prose(cause.next_step)),
  );
}

function notices(job, explanation) {
  const warnings = job.attempts.at(-1)?.warnings ?? [];
  const isExplained = explanation || job.root_cause;
  return [
    explanation && whyWaiting(explanation),
    job.root_cause && rootCause(job.root_cause),
    !isExplained && job.state_reason && notice("", "State", paragraph(job.state_reason)),
    warnings.length > 0 && notice("waiting", "Warnings", warnings.map(paragraph)),
  ];
}

function attemptsCard({ attempts }) {
  const where = ({ placement: { nodes } }) => [
    nodes.slice(0, MOST_NODES).map((share, i) => [i > 0 && ", ", nodeLink(share.node)]),
    nodes.length > MOST_NODES && ` and ${whole(nodes.length - MOST_NODES)} more`,
    nodes.some((share) => share.simulated) && [" ", tag("simulated")],
  ];
  const columns = [
    ["#", (attempt) => attempt.number, "number"],
    ["Outcome", (attempt) => state(attempt.outcome || attempt.phase)],
    ["Precision", (attempt) => precision(attempt.placement.precision)],
    ["Nodes", where, "prose"],
    ["Placed", (attempt) => moment(attempt.start_time), "number"],
    ["Took", (attempt) => span(attempt.start_time, attempt.end_time), "number"],
    ["Reason", (attempt) => attempt.root_cause?.message ?? attempt.reason, "prose"],
  ];
  const rows = attempts.slice(-MOST_ATTEMPTS).reverse();
  return rows.length > 0 && card("Attempts", null, table(columns, rows, (attempt) => attempt.number));
}

function detailsCard({ id, spec, owner, submit_time, exit_code, sweep }) {
  const command = spec.command && (spec.command.shell || spec.command.args.map(shellWord).join(" "));
  return card(
    "Details",
    null,
    facts([
      ["Id", h("code", {}, id)],
      ["User", owner],
      ["Queue", `${spec.queue || "default"}, at priority ${spec.priority}`],
      ["Submitted", moment(submit_time)],
      ["Command", command && h("code.clamp", { title: command }, command)],
      ["Trainer", spec.trainer && `${spec.trainer.model ?? "tiny"} on ${spec.trainer.data}`],
      ["Accepts", spec.precision.map(precision)],
      ["Sweep", sweep?.name],
      ["Tags", Object.entries(spec.tags).map((pair) => pair.join("=")).sort().join(", ")],
      ["Exit code", exit_code !== undefined && String(exit_code)],
    ]),
  );
}

function timelineCard({ timeline }) {
  const events = timeline.slice(-12).reverse();
  return card("Timeline", null, facts(events.map((event) => [moment(event.time), event.description])));
}

export function jobPage(view) {
  const logs = new Logs(view);
  const charts = new Map();
  const rate = new StepRate();
  const series = { curves: new Map(), due: 0 };
  let job, explanation;

  // The coordinator reads all of the job's events for this, so a long job is asked less often.
  async function loadSeries() {
    const version = JSON.stringify([job.state, job.attempts.length, job.progress]);
    // Events may be stored a little after the progress that they report.
    const isSettled = version === series.version && series.repeats > 1;
    if (isSettled || performance.now() < series.due) return;
    const start = performance.now();
    series.due = Infinity;
    try {
      const list = await call("series", { job: job.id });
      series.curves = Map.groupBy(list.series, (curve) => curve.name);
      series.repeats = version === series.version ? series.repeats + 1 : 0;
      Object.assign(series, { version, problem: "" });
    } catch (error) {
      series.problem = sentence(error.message);
    }
    series.due = start + 10 * (performance.now() - start);
    view.redraw();
  }

  function metricsCard() {
    const all = new Map(series.curves);
    if (rate.curves && ![...all.keys()].some(isRate)) all.set(OWN_RATE, rate.curves);
    const rank = (name) => (name === "loss" ? 0 : isRate(name) ? 1 : 2);
    const names = [...all.keys()].sort((a, b) => rank(a) - rank(b));
    const showsAll = view.get("charts") === "all";
    const chart = (name) => {
      if (!charts.has(name)) charts.set(name, new Chart());
      return charts.get(name).show(name, all.get(name));
    };
    const onclick = () => {
      view.set("charts", showsAll ? "" : "all");
      view.redraw();
    };
    return card(
      "Metrics",
      [
        series.problem && h("span.bad", {}, series.problem),
        names.length > CHARTS_AT_FIRST && h("button.small", { onclick }, showsAll ? "Fewer" : `All ${names.length}`),
      ],
      names.length
        ? h("div.charts", {}, names.slice(0, showsAll ? undefined : CHARTS_AT_FIRST).map(chart))
        : empty("It has reported no numbers. A script does so by appending JSON lines to $MUSTER_EVENTS."),
    );
  }

  function privateParts() {
    if (!job.attempts.length) return null;
    if (job.collected) return card("Logs", null, empty("Its logs and metrics have been deleted for their age or on request."));
    if (owns(view.caller, job)) return [metricsCard(), logs.render()];
    return card("Logs", null, empty(`Only ${job.owner} and admins see this job's output and metrics.`));
  }

  return {
    title: () => job.name,
    async load() {
      // A name may come to mean a newer job.
      ({ job, explanation } = await call("job", { job: job?.id ?? view.item }));
      rate.note(job);
      if (!job.attempts.length || job.collected || !owns(view.caller, job)) return;
      logs.follow(job);
      loadSeries();
    },
    render: () => [
      heading(
        job.name,
        [state(job.state), muted(`${job.owner} · ${job.spec.queue || "default"}`)],
        !job.end_time && owns(view.caller, job) && stopButton(view, job),
      ),
      tiles(job),
      notices(job, explanation),
      privateParts(),
      attemptsCard(job),
      h("div.pair", {}, detailsCard(job), timelineCard(job)),
    ],
  };
}
