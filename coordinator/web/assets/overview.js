// The fleet at a glance, with what is wrong and what waits.
import { call } from "./api.js";
import { h } from "./dom.js";
import { FleetMap, IDLE_PERCENT, NO_CELLS, groupFleet } from "./fleet_map.js";
import { PRECISIONS, count, percent, span, whole } from "./format.js";
import { quotaMeter } from "./queue.js";
import {
  card, empty, jobLink, meter, muted, nodePath, precision, searchBox, state, tag, tile,
} from "./widgets.js";

const MOST_LISTED = 5;
const LEGEND = [
  ["busy", "busy"],
  ["idle", `held, under ${IDLE_PERCENT}% used`],
  ["free", "free"],
  ["off", "drained or unavailable"],
  ["fault", "faulty"],
];

function tally(groups) {
  const sums = { ...NO_CELLS };
  for (const group of groups) for (const name in sums) sums[name] += group[name];
  return { ...sums, out: sums.size - sums.busy - sums.free };
}

function useTile(label, sums, parts) {
  const words = [
    `${whole(sums.free)} free`,
    sums.idle && `${whole(sums.idle)} idle`,
    sums.out && `${whole(sums.out)} out`,
  ];
  return tile(
    label,
    [whole(sums.busy), h("small", {}, ` of ${whole(sums.size)}`)],
    meter(`${percent(sums.busy / (sums.size || 1))} in use`, sums.size, parts),
    h("div.note", {}, sums.size ? words.filter(Boolean).join(" · ") : "none in this cluster"),
  );
}

function tiles(groups, shares) {
  const gpus = groups.filter((group) => !group.isCpu);
  const each = PRECISIONS.map((name) => [name, tally(gpus.filter((g) => g.precision === name))]);
  const sum = (field) => shares.queues.reduce((n, queue) => n + Number(queue[field]), 0);
  const [running, waiting] = [sum("running_jobs"), sum("pending_jobs")];
  return h(
    "div.tiles",
    {},
    useTile("GPUs in use", tally(gpus), each.map(([name, sums]) => [sums.busy, name])),
    each.map(([name, sums]) => useTile(["Best in ", precision(name)], sums, [[sums.busy, name]])),
    tile(
      "Jobs",
      [whole(running), h("small", {}, " running")],
      meter(`${running} running, ${waiting} waiting`, running + waiting, [[running, "plain"]]),
      h("div.note", {}, `${whole(waiting)} waiting`, waiting > 0 && ` for ${count(sum("pending_gpus"), "GPU")}`),
    ),
  );
}

function troubles(fleet, shares) {
  const urgency = (node) => (node.state === "draining" ? 1 : 0);
  const nodes = fleet.nodes.filter((node) => node.state !== "ready" || node.states.includes("x"));
  const row = (node) =>
    h(
      "li",
      { key: node.name },
      h(
        "div.line",
        {},
        h("a.name", { href: nodePath(node.name), "data-row": true }, node.name),
        state(node.state === "ready" ? "faulty" : node.state),
      ),
      h("p.clamp", {}, node.state_reason),
    );
  nodes.sort((a, b) => urgency(a) - urgency(b));
  return card(
    "Needs attention",
    nodes.length > MOST_LISTED && h("a", { href: "#/nodes?show=troubled" }, `All ${whole(nodes.length)}`),
    shares.config_error && h("p.bad.inset", {}, `The config file was rejected: ${shares.config_error}`),
    nodes.length
      ? h("ul.list", {}, nodes.slice(0, MOST_LISTED).map(row))
      : empty("No node or GPU has a fault."),
  );
}

function waitingList({ jobs, in_line }) {
  const row = (job) =>
    h(
      "li",
      { key: job.id },
      h("div.line", {}, jobLink(job), muted(`${job.owner} · ${span(job.since)}`)),
      h("p.clamp", { title: job.reason }, job.reason),
    );
  return card(
    "Waiting",
    jobs.length > 0 && h("a", { href: "#/queue" }, `All ${whole(Math.max(in_line, jobs.length))}`),
    jobs.length ? h("ul.list", {}, jobs.slice(0, MOST_LISTED).map(row)) : empty("Nothing waits."),
  );
}

function quotas(shares) {
  const row = ({ name, total }) =>
    h(
      "li",
      { key: name },
      h("div.line", {}, h("b", {}, name), muted(`${whole(total.used_gpus)} used · ${whole(total.guaranteed_gpus)} guaranteed`)),
      quotaMeter(total, shares.queues),
    );
  const busiest = shares.queues
    .filter(({ total }) => total.used_gpus + total.guaranteed_gpus > 0)
    .sort((a, b) => b.total.used_gpus - a.total.used_gpus);
  return busiest.length > 0 && card("Quotas", null, h("ul.list", {}, busiest.slice(0, MOST_LISTED).map(row)));
}

export function overviewPage(view) {
  const maps = new Map();
  let fleet, groups, shares, waiting;

  const section = (group) => {
    if (!maps.has(group.key)) maps.set(group.key, new FleetMap());
    const nodes = count(group.blocks.length, "node");
    const simulated = group.blocks.filter(({ node }) => node.simulated).length;
    return h(
      "div.group",
      { key: group.key },
      h(
        "div.group-head",
        {},
        precision(group.precision),
        h("h3", {}, group.model),
        simulated > 0 && tag(simulated === group.blocks.length ? "simulated" : `${simulated} simulated`),
        muted(`${whole(group.busy)} of ${whole(group.size)} busy`, !group.isCpu && ` · ${nodes}`),
      ),
      maps.get(group.key).element,
    );
  };

  return {
    async load() {
      [fleet, shares, waiting] = await Promise.all(["fleet", "queues", "waiting"].map((r) => call(r)));
      groups = groupFleet(fleet);
    },
    render: () => [
      h("h1.unseen", {}, "Fleet"),
      tiles(groups, shares),
      h(
        "div.columns",
        {},
        card(
          "Devices",
          searchBox(view, "q", "Highlight a node, job or user"),
          groups.length ? groups.map(section) : empty("No node has joined yet."),
          h("div.legend", {}, LEGEND.map(([style, text]) => h("span", {}, h("i", { class: style }), text))),
        ),
        h("div.stack", {}, troubles(fleet, shares), waitingList(waiting), quotas(shares)),
      ),
    ],
    drawn() {
      const total = tally(groups).size;
      const search = view.get("q").trim().toLowerCase();
      for (const group of groups) maps.get(group.key)?.draw(group, total, search);
    },
  };
}
