// Numbers and times in words.

export const PRECISIONS = ["bf16", "fp16", "fp32"];

const wholes = new Intl.NumberFormat("en");
const compacts = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const whole = (value) => wholes.format(value);
export const count = (n, noun) => `${whole(n)} ${noun}${Number(n) === 1 ? "" : "s"}`;
export const percent = (ratio) => `${Math.round(100 * ratio)}%`;
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export function number(given) {
  const value = Number(given);
  const size = Math.abs(value);
  if (!Number.isFinite(value) || value === 0) return String(value);
  if (size < 1e-3 || size >= 1e15) return value.toExponential(1);
  return size >= 1e4 ? compacts.format(value) : String(Number(value.toPrecision(4)));
}

export function bytes(value) {
  const gib = Number(value) / 2 ** 30;
  return gib >= 1024 ? `${(gib / 1024).toFixed(1)} TiB` : `${Number(gib.toFixed(1))} GiB`;
}

// Until now, without an end.
export function span(start, end) {
  const ms = (end ? Date.parse(end) : Date.now()) - Date.parse(start);
  const s = Math.max(Math.floor(ms / 1000), 0);
  if (s < 60) return `${s}s`;
  if (s < 3600) return `${Math.floor(s / 60)}m ${s % 60}s`;
  if (s < 86400) return `${Math.floor(s / 3600)}h ${Math.floor(s / 60) % 60}m`;
  return `${Math.floor(s / 86400)}d ${Math.floor(s / 3600) % 24}h`;
}

export function moment(time) {
  const date = new Date(time);
  const isToday = date.toDateString() === new Date().toDateString();
  const day = isToday ? "" : `${date.toLocaleDateString([], { month: "short", day: "numeric" })} `;
  return day + date.toLocaleTimeString([], { hourCycle: "h23" });
}
