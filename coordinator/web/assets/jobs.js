// All jobs, newest first, a page at a time.
import { call } from "./api.js";
import { h } from "./dom.js";
import { moment, number, percent, span, whole } from "./format.js";
import {
  card, empty, heading, jobLink, meter, muted, precision, searchBox, state, table,
} from "./widgets.js";

const STATES = ["running", "pending", "succeeded", "failed", "stopped"];

export function progressMeter({ progress }) {
  const [step, total] = [Number(progress?.step), Number(progress?.total_steps)];
  return total > 0 && meter(`${percent(step / total)} done`, total, [[step, "plain"]]);
}

function progress(job) {
  const step = Number(job.progress?.step);
  const steps = progressMeter(job) || (step > 0 && `step ${whole(step)}`);
  return (!job.state_reason && steps) || h("span.clamp.muted", { title: job.state_reason }, job.state_reason);
}

const COLUMNS = [
  ["Job", jobLink],
  ["State", (job) => state(job.state)],
  ["User", (job) => job.owner],
  ["Queue", (job) => job.spec.queue || "default"],
  ["GPUs", (job) => job.spec.resources?.gpus || muted("CPU"), "number"],
  ["Precision", (job) => precision(job.precision)],
  ["Progress", progress, "prose"],
  ["Loss", ({ progress }) => progress?.metrics.loss !== undefined && number(progress.metrics.loss), "number"],
  ["Submitted", (job) => moment(job.submit_time), "number"],
  ["Ran", ({ attempts, end_time }) => attempts.length > 0 && span(attempts[0].start_time, end_time), "number"],
];

export function jobsPage(view) {
  let list;
  const change = (name, value) => {
    view.set("page", "");
    view.set(name, value);
    view.redraw();
    view.refresh();
  };
  const startOver = () => change("page", "");
  const choice = (value) =>
    h(
      "button",
      { "aria-pressed": String(view.get("state") === value), onclick: () => change("state", value) },
      value || "all",
    );

  return {
    async load() {
      list = await call("jobs", {
        page_size: 50,
        page_token: view.get("page"),
        states: view.get("state") ? [view.get("state")] : [],
        name: view.get("name").trim(),
        owner: view.get("user").trim(),
      });
    },
    render: () => [
      heading("Jobs", h("div.choices", { role: "group", "aria-label": "State" }, ["", ...STATES].map(choice))),
      card(
        "Newest first",
        [searchBox(view, "name", "Exact name", startOver), searchBox(view, "user", "User", startOver)],
        list.jobs.length ? table(COLUMNS, list.jobs, (job) => job.id) : empty("There is no such job."),
      ),
      h(
        "div.buttons",
        {},
        view.get("page") && h("button", { onclick: startOver }, "Newest"),
        list.next_page_token && h("button", { onclick: () => change("page", list.next_page_token) }, "Older"),
      ),
    ],
  };
}
