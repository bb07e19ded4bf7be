// The pieces that several pages share.
import { h, patch } from "./dom.js";
import { PRECISIONS, sentence } from "./format.js";

const TONES = {
  running: "active",
  succeeded: "good",
  ready: "good",
  pending: "waiting",
  draining: "waiting",
  preempted: "waiting",
  interrupted: "waiting",
  overflowed: "bad",
  requeued: "waiting",
  failed: "bad",
  faulty: "bad",
  unhealthy: "bad",
  lost: "bad",
};

export const jobPath = (id) => `#/jobs/${encodeURIComponent(id)}`;
export const nodePath = (name) => `#/nodes/${encodeURIComponent(name)}`;
export const jobLink = (job) => h("a.name", { href: jobPath(job.id), "data-row": true }, job.name);
export const nodeLink = (name) => h("a", { href: nodePath(name) }, name);

export const muted = (...text) => h("span.muted", {}, text);
export const empty = (text) => h("p.empty", {}, text);
export const state = (name) => h("span.state", { class: TONES[name] }, name);
export const tag = (text) => h("span.tag", {}, text);

// A message of Muster's, with what it puts in backticks as code.
export const prose = (text) => text.split("`").map((part, i) => (i % 2 ? h("code", {}, part) : part));

export function precision(name) {
  return PRECISIONS.includes(name) ? h("span.precision", { class: name }, name) : muted(name || "–");
}

export function card(title, aside, ...content) {
  return h(
    "section.card",
    { "aria-label": title, key: title },
    h("div.card-head", {}, h("h2", {}, title), h("div.aside", {}, aside)),
    content,
  );
}

export function heading(title, beside, actions) {
  return h("div.heading", {}, h("h1", {}, title), beside, h("div.aside", {}, actions));
}

export function tile(label, value, ...more) {
  return h("div.tile", {}, h("div.label", {}, label), h("div.value", {}, value), more);
}

// A column is [title, cell(row, index), class].
export function table(columns, rows, keyOf) {
  const line = (row, i) =>
    h(
      "tr",
      { key: keyOf(row) },
      columns.map(([, cell, style]) => h("td", { class: style }, cell(row, i))),
    );
  const titles = columns.map(([title, , style]) => h("th", { scope: "col", class: style }, title));
  return h(
    "div.scroll",
    {},
    h("table", {}, h("thead", {}, h("tr", {}, titles)), h("tbody", {}, rows.map(line))),
  );
}

export function facts(pairs) {
  const shown = pairs.filter(([, value]) => value);
  return h("dl.facts", {}, shown.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));
}

// `parts` are [amount, class]; `mark` is an amount to draw a line at.
export function meter(label, total, parts, mark) {
  const share = (amount) => `${Math.min((100 * amount) / (total || 1), 100)}%`;
  return h(
    "div.meter",
    { role: "img", "aria-label": label, title: label },
    parts.map(([amount, style]) => h("i", { class: style, style: { width: share(amount) } })),
    mark > 0 && mark < total && h("b", { style: { left: share(mark) } }),
  );
}

export function notice(tone, title, ...content) {
  return h("section.notice", { class: tone, "aria-label": title }, h("h2", {}, title), content);
}

// Its text is kept in the address, so that a link shows the same.
export function searchBox(view, parameter, label, onChange = view.redraw) {
  return h("input", {
    type: "search",
    placeholder: label,
    "aria-label": label,
    maxlength: 60,
    spellcheck: "false",
    value: view.get(parameter),
    oninput: (event) => {
      view.set(parameter, event.target.value);
      onChange();
    },
  });
}

export function showDialog(title, content, buttons = []) {
  const dialog = document.getElementById("dialog");
  const close = h("button", { onclick: () => dialog.close() }, buttons.length ? "Cancel" : "Close");
  patch(dialog, [
    h("h2", { id: "dialog-title" }, title),
    content,
    h("div.buttons", {}, close, buttons),
  ]);
  if (!dialog.open) dialog.showModal();
}

// Asks first. A choice is [label, what it does]; a refusal is shown in place.
export function confirm(view, title, text, choices, problem) {
  const choose = (action) => async () => {
    try {
      await action();
      document.getElementById("dialog").close();
      view.refresh();
    } catch (error) {
      confirm(view, title, text, choices, error.message);
    }
  };
  showDialog(
    title,
    [h("p", {}, text), problem && h("p.bad", { role: "alert" }, sentence(problem))],
    choices.map(([label, action], i) =>
      h("button", { class: i === choices.length - 1 && "primary", onclick: choose(action) }, label),
    ),
  );
}
