// A job's output. The coordinator searches all of it, and the page keeps the last matches.
import { call } from "./api.js";
import { create, h, patch } from "./dom.js";
import { count, sentence, whole } from "./format.js";
import { card, muted, searchBox } from "./widgets.js";

const MOST_LINES = 2000;
const decoder = new TextDecoder();

function textOf(line) {
  const text = decoder.decode(Uint8Array.from(atob(line.text), (c) => c.charCodeAt(0)));
  // Terminal codes, and what could reorder or hide its neighbours.
  return text.replace(/\x1b\[[ -?]*[@-~]?|[\x00-\x08\x0b-\x1f\x7f\u202a-\u202e\u2066-\u2069]/g, "");
}

const folded = (text) => text.replace(/[A-Z]/g, (letter) => letter.toLowerCase());

function highlighted(text, search) {
  if (!search) return text;
  let at = 0;
  return folded(text)
    .split(folded(search))
    .map(({ length }, i) => [
      i > 0 && h("mark", {}, text.slice(at, (at += search.length))),
      text.slice(at, (at += length)),
    ]);
}

export class Logs {
  constructor(view) {
    this.view = view;
    this.pane = create(h("div.log", { tabindex: 0, role: "log", "aria-live": "off", "aria-label": "Output" }));
    this.startOver();
  }

  startOver() {
    this.reading = { lines: [], unfinished: [], total: 0, more: true };
  }

  // Returns at once; the lines appear as they are read.
  async follow(job) {
    this.job = job;
    const { reading, view } = this;
    if (reading.isBusy || reading.isComplete) return;
    reading.isBusy = true;
    const search = view.get("q");
    const rank = /^\d{1,9}$/.test(view.get("rank")) ? Number(view.get("rank")) : undefined;
    try {
      const page = await call("logs", { job: job.id, search, rank, cursor: reading.cursor });
      const element = (line) => this.lineElement(line, search);
      reading.lines = [...reading.lines, ...page.lines.map(element)].slice(-MOST_LINES);
      reading.unfinished = page.cursor.unfinished
        .filter((line) => folded(textOf(line)).includes(folded(search)))
        .map(element);
      reading.total += page.skipped + page.lines.length;
      Object.assign(reading, { cursor: page.cursor, more: page.more, problem: "" });
      reading.isComplete = Boolean(job.end_time) && !page.more;
    } catch (error) {
      Object.assign(reading, { more: false, problem: sentence(error.message) });
    }
    reading.isBusy = false;
    if (reading !== this.reading) return;
    this.fill();
    view.redraw();
    if (reading.more && this.pane.isConnected) this.follow(this.job);
  }

  lineElement(line, search) {
    const source = h("span.source", {}, h("span.attempt", {}, `#${line.attempt} `), h("span.rank", {}, `[${line.rank}]`));
    return create(h("div", {}, source, h("span", {}, highlighted(textOf(line), search))));
  }

  // It follows the end, unless the reader has scrolled away from it.
  fill() {
    const { pane, reading, job } = this;
    const isAtEnd = pane.scrollHeight - pane.scrollTop - pane.clientHeight < 30;
    const lines = [...reading.lines, ...reading.unfinished];
    const nothing = this.view.get("q") ? "No line matches." : "No output yet.";
    pane.classList.toggle("attempts", job.attempts.length > 1);
    pane.classList.toggle("ranks", job.attempts.some(({ placement }) => placement.world_size > 1));
    patch(pane, lines.length ? lines : !reading.more && !reading.problem && muted(nothing));
    if (isAtEnd) pane.scrollTop = pane.scrollHeight;
  }

  render() {
    const { reading, view } = this;
    const restart = () => {
      clearTimeout(this.typing);
      this.typing = setTimeout(() => {
        this.startOver();
        this.follow(this.job);
      }, 200);
    };
    const total = reading.total + reading.unfinished.length;
    const amount = count(total, view.get("q") ? "matching line" : "line");
    return card(
      "Logs",
      [
        reading.problem
          ? h("span.bad", {}, reading.problem)
          : muted(reading.more && "Reading… ", reading.total > MOST_LINES && `The last ${whole(MOST_LINES)} of `, amount),
        searchBox(view, "q", "Search the output", restart),
        h("span.narrow", {}, searchBox(view, "rank", "Rank", restart)),
      ],
      this.pane,
    );
  }
}
