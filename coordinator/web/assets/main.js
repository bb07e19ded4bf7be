// Signs in, shows the page that the address names, and keeps it fresh.
//
// A page is a function of a `view`. It returns `load`, which fetches, and `render`, which
// describes what has been fetched.
import { KEY, call, signIn, signOut } from "./api.js";
import { h, patch } from "./dom.js";
import { sentence } from "./format.js";
import { jobPage } from "./job.js";
import { jobsPage } from "./jobs.js";
import { nodePage, nodesPage } from "./nodes.js";
import { overviewPage } from "./overview.js";
import { queuePage } from "./queue.js";
import { facts, showDialog } from "./widgets.js";

const REFRESH_MS = 2000;
const SECTIONS = [
  { path: "", title: "Fleet", list: overviewPage },
  { path: "queue", title: "Queue", list: queuePage },
  { path: "jobs", title: "Jobs", list: jobsPage, item: jobPage },
  { path: "nodes", title: "Nodes", list: nodesPage, item: nodePage },
];
const SHORTCUTS = [
  ["1 – 4", "Fleet, queue, jobs, nodes"],
  ["/", "Search this page"],
  ["j k", "Next and previous row"],
  ["← ↑ → ↓", "Move in the fleet map or a chart"],
  ["Enter", "Open"],
  ["t", "Light or dark"],
  ["?", "This list"],
];

const main = document.getElementById("page");
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
let caller = null;
let signInProblem = "";
let view = null;

function readAddress() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split(/\?(.*)/s);
  const [first, item = ""] = path.split("/");
  const section = SECTIONS.find((known) => known.path === first) ?? SECTIONS[0];
  return { path, section, item, parameters: new URLSearchParams(query) };
}

class View {
  constructor(address) {
    Object.assign(this, address);
    this.page = ((this.item && this.section.item) || this.section.list)(this);
  }

  get caller() {
    return caller;
  }

  get = (name) => this.parameters.get(name) ?? "";

  set = (name, value) => {
    if (value) this.parameters.set(name, value);
    else this.parameters.delete(name);
    const query = String(this.parameters);
    history.replaceState(null, "", `#/${this.path}${query && `?${query}`}`);
  };

  redraw = () => {
    if (view === this) draw();
  };

  // One load at a time, so that an older answer cannot replace a newer one.
  refresh = async () => {
    this.isStale = true;
    if (this.isLoading || view !== this) return;
    clearTimeout(this.timer);
    this.isLoading = true;
    this.isStale = false;
    const start = performance.now();
    try {
      caller ??= await call("caller");
      await this.page.load();
      this.isLoaded = true;
      this.error = null;
    } catch (error) {
      this.error = error;
      if (error.status === 401) caller = null;
      if (error.status === undefined) reportError(error);
    }
    this.isLoading = false;
    this.redraw();
    if (this.error?.status === 401) return;
    const pause = Math.max(REFRESH_MS, Math.min(2 * (performance.now() - start), 10000));
    this.timer = setTimeout(() => document.hidden || this.refresh(), this.isStale ? 0 : pause);
  };
}

function applyTheme() {
  const chosen = localStorage["muster-theme"];
  document.documentElement.dataset.theme = chosen ?? (prefersDark.matches ? "dark" : "light");
  view?.redraw();
}

function switchTheme() {
  const isDark = document.documentElement.dataset.theme === "dark";
  localStorage["muster-theme"] = isDark ? "light" : "dark";
  applyTheme();
}

function showShortcuts() {
  showDialog("Keys", facts(SHORTCUTS.map(([keys, effect]) => [h("kbd", {}, keys), effect])));
}

function bar(isCutOff) {
  const link = (section) =>
    h(
      "a",
      { href: `#/${section.path}`, "aria-current": section === view.section && "page" },
      section.title,
    );
  const isDark = document.documentElement.dataset.theme === "dark";
  return [
    h("span.brand", {}, h("img", { src: "/assets/icon.svg", alt: "" }), "Muster"),
    caller && h("nav", { "aria-label": "Pages" }, SECTIONS.map(link)),
    h(
      "div.aside",
      {},
      caller && [
        h("span.state", { class: isCutOff ? "bad" : "good" }, isCutOff ? "offline" : "live"),
        h("span.caller", {}, caller.name, caller.name !== caller.role && ` · ${caller.role}`),
        h("button.quiet", { onclick: showShortcuts }, "Keys"),
      ],
      h("button.quiet", { onclick: switchTheme }, isDark ? "Light" : "Dark"),
      caller && h("button.quiet", { onclick: () => signOut().then(navigate, navigate) }, "Sign out"),
    ),
  ];
}

function message(title, ...content) {
  return h("section.message", {}, h("h1", {}, title), content);
}

function content() {
  const { error } = view;
  if (error?.status === 401) {
    return message(
      "Sign in",
      signInProblem && h("p.bad", {}, `${sentence(signInProblem)}.`),
      h("p", {}, "Run this where your client config is, and open the link that it prints:"),
      h("pre", {}, "muster dashboard"),
      h("p.muted", {}, "This page then goes on by itself."),
    );
  }
  if (view.isLoaded) return view.page.render();
  return error && message("Nothing to show", h("p", {}, `${sentence(error.message)}.`));
}

function draw() {
  const isCutOff = Boolean(view.isLoaded && view.error && view.error.status !== 401);
  patch(document.getElementById("bar"), bar(isCutOff));
  patch(
    document.getElementById("banner"),
    isCutOff && `This page is out of date: ${view.error.message}. It keeps trying.`,
  );
  patch(main, h("div.page", { key: view.path }, content()));
  document.title = `${(view.isLoaded && view.page.title?.()) || view.section.title} · Muster`;
  if (view.isLoaded) view.page.drawn?.();
}

async function navigate() {
  const fresh = new View(readAddress());
  const code = fresh.get("code");
  view = fresh;
  signInProblem = "";
  if (code) {
    fresh.set("code", "");
    caller = null;
    await signIn(code).catch((error) => (signInProblem = error.message));
  }
  await fresh.refresh();
}

function moveRow(step) {
  const rows = [...main.querySelectorAll("[data-row]")];
  const next = rows.indexOf(document.activeElement) + step;
  rows[Math.min(Math.max(next, 0), rows.length - 1)]?.focus();
}

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.closest("input[type=search], select, dialog[open]")) {
    if (event.key === "Escape" && event.target.matches("input")) main.focus({ preventScroll: true });
    return;
  }
  const actions = {
    "/": () => main.querySelector("input[type=search]")?.focus(),
    "?": showShortcuts,
    t: switchTheme,
    j: () => moveRow(1),
    k: () => moveRow(-1),
  };
  SECTIONS.forEach(({ path }, i) => (actions[i + 1] = () => (location.hash = `#/${path}`)));
  if (!Object.hasOwn(actions, event.key)) return;
  event.preventDefault();
  actions[event.key]();
});
addEventListener("hashchange", async () => {
  await navigate();
  scrollTo(0, 0);
  main.focus({ preventScroll: true });
});
// Another tab has signed in or out, or changed the theme.
addEventListener("storage", (event) => {
  if (event.key !== KEY) return applyTheme();
  caller = null;
  navigate();
});
addEventListener("resize", () => view.redraw());
document.addEventListener("visibilitychange", () => document.hidden || view.refresh());
prefersDark.addEventListener("change", applyTheme);

applyTheme();
navigate();
