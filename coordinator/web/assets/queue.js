// What waits and why, and how the queues, users and pools stand.
import { call } from "./api.js";
import { h } from "./dom.js";
import { number, percent, span, whole } from "./format.js";
import {
  card, empty, heading, jobLink, meter, muted, precision, searchBox, table,
} from "./widgets.js";

const MOST_MEMBERS = 4;

// On one scale for all `queues`. The line marks the guarantee, and what is borrowed is hatched.
export function quotaMeter(quota, queues) {
  const { used_gpus: used, borrowed_gpus: borrowed, guaranteed_gpus: guaranteed } = quota;
  return meter(
    `${used} GPUs used, ${borrowed} of them borrowed; ${guaranteed} guaranteed`,
    1.02 * Math.max(...queues.flatMap(({ total }) => [total.used_gpus, total.guaranteed_gpus])),
    [[used - borrowed, "plain"], [borrowed, "borrowed"]],
    guaranteed,
  );
}

function waitingCard(view, { jobs, in_line }) {
  const search = view.get("q").toLowerCase();
  const shown = jobs.filter((job) =>
    [job.id, job.name, job.owner, job.queue, job.reason].join(" ").toLowerCase().includes(search),
  );
  const columns = [
    ["Job", jobLink],
    ["User", (job) => job.owner],
    ["Queue", (job) => job.queue],
    ["Priority", (job) => job.priority, "number"],
    ["GPUs", (job) => job.gpus || muted("CPU"), "number"],
    ["Precision", (job) => job.precisions.map(precision)],
    ["Waited", (job) => span(job.since), "number"],
    ["Why it waits", (job) => job.reason, "prose"],
  ];
  return card(
    "Waiting jobs",
    [
      in_line > jobs.length && muted(`The first ${jobs.length} of ${whole(in_line)}`),
      searchBox(view, "q", "Filter"),
    ],
    shown.length
      ? table(columns, shown, (job) => job.id)
      : empty(jobs.length ? "No waiting job matches." : "Nothing waits."),
  );
}

function members(names) {
  if (!names.length) return muted("everyone");
  const more = names.length - MOST_MEMBERS;
  return names.slice(0, MOST_MEMBERS).join(", ") + (more > 0 ? ` and ${whole(more)} more` : "");
}

function quotaCard(shares) {
  const rows = shares.queues.flatMap((queue) => [
    { queue, quota: queue.total },
    ...queue.models.map((quota) => ({ queue, quota })),
  ]);
  const ofQueue = (field) => ({ queue, quota }) => !quota.model && whole(queue[field]);
  const perUser = ({ max_gpus_per_user: most }) => (most === undefined ? muted("–") : whole(most));
  const columns = [
    ["Queue", ({ queue, quota }) => (quota.model ? muted("↳ ", quota.model) : h("b", {}, queue.name))],
    ["Use", ({ quota }) => quotaMeter(quota, shares.queues), "widest"],
    ["Used", ({ quota }) => whole(quota.used_gpus), "number"],
    ["Borrowed", ({ quota }) => whole(quota.borrowed_gpus), "number"],
    ["Guaranteed", ({ quota }) => whole(quota.guaranteed_gpus), "number"],
    ["Most", ({ quota }) => (quota.max_gpus === undefined ? muted("–") : whole(quota.max_gpus)), "number"],
    ["Per user", ({ queue, quota }) => !quota.model && perUser(queue), "number"],
    ["Running", ofQueue("running_jobs"), "number"],
    ["Waiting", ofQueue("pending_jobs"), "number"],
    ["Members", ({ queue, quota }) => !quota.model && members(queue.members), "prose"],
  ];
  const usual = shares.default_queue && `; your default queue is ${shares.default_queue}`;
  return card("Quotas", muted(`in GPUs${usual}`), table(columns, rows, (r) => `${r.queue.name} ${r.quota.model}`));
}

function usersCard({ users }) {
  const columns = [
    ["User", ({ name }) => h("a", { href: `#/jobs?user=${encodeURIComponent(name)}` }, name)],
    ["Recent share", ({ share }) => meter(percent(share), 1, [[share, "plain"]]), "widest"],
    ["V100-hours", (user) => number(user.recent_hours.toFixed(2)), "number"],
    ["Holds", (user) => whole(user.used_gpus), "number"],
    ["Waits for", (user) => whole(user.pending_gpus), "number"],
  ];
  const largest = users.toSorted((a, b) => b.share - a.share).slice(0, 100);
  return users.length > 0 && card("Fair share", null, table(columns, largest, (user) => user.name));
}

function poolsCard({ pools }) {
  const columns = [
    ["Pool", (pool) => h("b", {}, pool.name)],
    ["Each node", (pool) => pool.hardware],
    ["Nodes", (pool) => whole(pool.nodes), "number"],
    ["Wanted", (pool) => whole(pool.wanted_nodes), "number"],
    ["Most", (pool) => whole(pool.max_nodes), "number"],
  ];
  return pools.length > 0 && card("Pools", null, table(columns, pools, (pool) => pool.name));
}

export function queuePage(view) {
  let shares, waiting;
  return {
    async load() {
      [shares, waiting] = await Promise.all([call("queues"), call("waiting")]);
    },
    render: () => [
      heading("Queue"),
      quotaCard(shares),
      waitingCard(view, waiting),
      h("div.pair", {}, usersCard(shares), poolsCard(shares)),
    ],
  };
}
