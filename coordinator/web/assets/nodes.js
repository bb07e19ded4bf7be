// The nodes as a list, and one node with its devices.
import { call } from "./api.js";
import { h } from "./dom.js";
import { bytes, count, sentence, whole } from "./format.js";
import {
  card, confirm, empty, facts, heading, jobPath, meter, muted, nodePath, notice, precision,
  prose, searchBox, state, table, tag,
} from "./widgets.js";

const MOST_ROWS = 200;

function hardware(node, kinds) {
  const counts = new Map();
  for (const kind of node.kinds) counts.set(kind, (counts.get(kind) ?? 0) + 1);
  const parts = [...counts].map(([kind, n]) => `${n} × ${kinds[kind].model}`);
  return parts.join(", ") || count(node.cpus, "core");
}

export function nodesPage(view) {
  let fleet;
  const bestOf = (node) => fleet.kinds[node.kinds[0]]?.precision ?? node.cpu_precision;
  const use = (node) => {
    const busy = node.jobs.filter((job) => job >= 0).length;
    const size = node.kinds.length;
    return size > 0 && meter(`${busy} of ${size} GPUs held`, size, [[busy, bestOf(node)]]);
  };
  const columns = [
    ["Node", ({ name }) => h("a.name", { href: nodePath(name), "data-row": true }, name)],
    ["State", (node) => state(node.state)],
    ["Hardware", (node) => [hardware(node, fleet.kinds), " ", node.simulated && tag("simulated")]],
    ["At best", (node) => precision(bestOf(node))],
    ["GPUs held", use, "wide"],
    ["Jobs", (node) => node.job_count, "number"],
    ["Trouble", (node) => node.state_reason, "prose"],
  ];
  const choice = (value) => {
    const onclick = () => {
      view.set("show", value);
      view.redraw();
    };
    return h("button", { "aria-pressed": String(view.get("show") === value), onclick }, value || "all");
  };

  return {
    async load() {
      fleet = await call("fleet");
    },
    render() {
      const search = view.get("q").toLowerCase();
      const shown = fleet.nodes.filter(
        (node) =>
          (!view.get("show") || node.state_reason) &&
          `${node.name} ${node.state} ${hardware(node, fleet.kinds)}`.toLowerCase().includes(search),
      );
      return [
        heading("Nodes", h("div.choices", { role: "group", "aria-label": "Show" }, ["", "troubled"].map(choice))),
        card(
          "By name",
          [
            muted(shown.length > MOST_ROWS && `The first ${MOST_ROWS} of `, count(shown.length, "node")),
            searchBox(view, "q", "Filter"),
          ],
          shown.length
            ? table(columns, shown.slice(0, MOST_ROWS), (node) => node.name)
            : empty("There is no such node."),
        ),
      ];
    },
  };
}

// `gpu` is its number, or undefined for the whole node.
function drainButton(view, node, undrain, gpu) {
  const verb = undrain ? "Undrain" : "Drain";
  const subject = gpu === undefined ? node.name : `GPU ${gpu} of ${node.name}`;
  const effect = undrain
    ? "It takes new jobs again, and its recorded faults are cleared."
    : "It takes no new jobs. Those that run there go on.";
  const request = { node: node.name, device: node.devices[gpu]?.id, undrain };
  const onclick = () => confirm(view, `${verb} ${subject}?`, effect, [[verb, () => call("drain", request)]]);
  return (
    view.caller.role === "admin" &&
    h("button", { class: gpu !== undefined && "small", "aria-label": `${verb} ${subject}`, onclick }, verb)
  );
}

function deviceState(node, device, jobLink) {
  if (device.fault) return state("faulty");
  if (device.job_id) return jobLink(device.job_id);
  if (device.drained) return state("drained");
  return muted(device.unavailable_reason || node.state !== "ready" ? "unavailable" : "free");
}

function devicesCard(view, node, jobLink) {
  const reading = (field, show) => (device) =>
    device.telemetry?.[field] === undefined ? muted("–") : show(device.telemetry[field]);
  const native = (device) => {
    const reasons = Object.entries(device.precision_reasons).map((pair) => pair.join(": "));
    return h("span", { title: reasons.sort().join("\n") }, device.precisions.map(precision));
  };
  const notes = (device) =>
    [device.fault ? `it ${device.fault}` : device.unavailable_reason, ...device.warnings].filter(Boolean).join("; ");
  const gpu = (cell) => (device, i) => device.vendor !== "cpu" && cell(device, i);
  const columns = [
    ["Device", (device, i) => muted(device.vendor === "cpu" ? "CPU" : `GPU ${i}`)],
    ["Model", (device) => [device.model, " ", muted(device.arch)]],
    ["Native", native],
    ["Job", gpu((device) => deviceState(node, device, jobLink))],
    ["Use", gpu(reading("utilization_percent", (n) => `${n}%`)), "number"],
    ["Memory used", gpu(reading("memory_used_bytes", bytes)), "number"],
    ["Memory", gpu((device) => bytes(device.memory_bytes)), "number"],
    ["Heat", gpu(reading("temperature_celsius", (n) => `${n} °C`)), "number"],
    ["Power", gpu(reading("power_watts", (n) => `${Math.round(n)} W`)), "number"],
    ["Notes", notes, "prose"],
    ["", gpu((device, i) => drainButton(view, node, device.drained || Boolean(device.fault), i)), "number"],
  ];
  return card("Devices", null, table(columns, node.devices, (device) => device.id));
}

export function nodePage(view) {
  let node;
  const names = new Map();
  const jobLink = (id) => h("a", { href: jobPath(id), "data-row": true }, names.get(id) ?? id);
  const learnName = async (id) => names.set(id, (await call("job", { job: id })).job.name);
  return {
    title: () => node.name,
    async load() {
      ({ node } = await call("node", { node: view.item }));
      await Promise.all(node.job_ids.filter((id) => !names.has(id)).slice(0, 16).map(learnName));
    },
    render: () => [
      heading(
        node.name,
        [state(node.state), node.simulated && tag("simulated")],
        // A node that is down may or may not be drained too.
        [node.state !== "draining" && drainButton(view, node, false), node.state !== "ready" && drainButton(view, node, true)],
      ),
      node.state_reason && notice("waiting", "It takes no new jobs", h("p", {}, prose(sentence(node.state_reason)))),
      node.problems.map((problem) =>
        notice(problem.stops_node ? "bad" : "waiting", sentence(problem.description), h("p", {}, prose(sentence(problem.fix)))),
      ),
      devicesCard(view, node, jobLink),
      card(
        "Machine",
        null,
        facts([
          ["Jobs", node.job_ids.length > 0 && node.job_ids.map((id, i) => [i > 0 && ", ", jobLink(id)])],
          ["Address", node.address],
          ["Cores", whole(node.cpus)],
          ["Memory", bytes(node.memory_bytes)],
          ["Free disk", bytes(node.disk_bytes)],
          ["Driver", node.driver_version],
          ["CUDA", node.cuda_version],
          ["ROCm", node.rocm_version],
          ["Python", node.pythons.map((python) => `${python.name} ${python.version}`.trim()).join(", ")],
          ["Containers", node.container_runtime],
          ["Agent", node.agent_version],
          ["Labels", Object.entries(node.labels).map((pair) => pair.join("=")).sort().join(", ")],
        ]),
      ),
    ],
  };
}
