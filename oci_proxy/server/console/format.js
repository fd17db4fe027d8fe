// Numbers and times as text.

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const rounded = (number) => String(Number(number.toPrecision(3)));

export const exact = (number) => number.toLocaleString("en");
export const count = (number) => (number < 10_000 ? exact(number) : compact.format(number));
export const plural = (number, noun, format = exact) => `${format(number)} ${noun}${number === 1 ? "" : "s"}`;
export const clock = (time) => new Date(time * 1000).toLocaleTimeString("en-GB");

export function percent(part, whole) {
  const share = whole ? (100 * part) / whole : 0;
  if (share > 0 && share < 0.1) return "<0.1%";
  return `${share < 100 ? Math.min(Number(share.toFixed(1)), 99.9) : Math.floor(share)}%`;
}

/** Writes a column of costs alike: in cents if those are exact, else to six places, or nine if one would show as 0. */
export function moneyFormat(costs) {
  const places = costs.some((cost) => cost && cost < 1e-6) ? 9 : costs.every((cost) => cost?.toFixed(6).endsWith("0000") ?? true) ? 2 : 6;
  return (cost) => (cost === null ? "unpriced" : cost.toLocaleString("en", { minimumFractionDigits: places, maximumFractionDigits: places }));
}

export const money = (cost) => moneyFormat([cost])(cost);

export function seconds(time) {
  if (time == null) return "–";
  return time >= 0.9995 ? `${rounded(time)} s` : `${Number((time * 1000).toFixed(time < 0.01 ? 1 : 0))} ms`;
}

/** Takes Unix time or an ISO 8601 text. */
const asDate = (time) => new Date(typeof time === "number" ? time * 1000 : time);
export const utcDay = (time) => asDate(time).toLocaleDateString("en-GB", { dateStyle: "medium", timeZone: "UTC" });
export const utcTime = (time) => `${utcDay(time)} ${asDate(time).toISOString().slice(11, 16)}`;

/** In the viewer's time zone, with the day unless it is today. */
export function when(time) {
  const date = asDate(time);
  const day = date.toDateString() === new Date().toDateString() ? "" : date.toLocaleDateString("en-GB", { dateStyle: "medium" });
  return `${day} ${clock(date / 1000)}`.trim();
}

export function ago(time) {
  if (time < 60) return time < 10 ? "just now" : `${Math.round(time)} s ago`;
  return time < 3600 ? `${Math.round(time / 60)} min ago` : `${Math.round(time / 3600)} h ago`;
}
