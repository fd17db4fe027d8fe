// A chart over time, of stacked bars or of lines. The pointer or the arrow keys read off one step.

import { fill, h } from "./dom.js";

const HEIGHT = 100;

/** Appends a chart to the parent, and returns the function that draws it. */
export function chart(parent, label) {
  const picture = h("div.picture");
  const cursor = h("div.cursor");
  const reading = h("div.reading", { role: "status" });
  const name = `${label}. The arrow keys read each step.`;
  const plot = h("div.plot", { tabindex: 0, role: "group", "aria-label": name }, picture, cursor, reading);
  const [scale, axis, legend] = [h("div.scale"), h("div.axis"), h("div.legend")];
  parent.append(legend, h("div.chart", scale, plot, axis));
  let data = { times: [], series: [] };
  let step = null;

  function read(at) {
    const steps = data.times.length;
    step = at === null || !steps ? null : Math.max(0, Math.min(steps - 1, at));
    cursor.hidden = reading.hidden = step === null;
    if (step === null) return;
    Object.assign(cursor.style, { left: `${(100 * step) / steps}%`, width: `${100 / steps}%` });
    reading.classList.toggle("left", step >= steps / 2);
    const row = ({ values, ...one }) => h("p", swatch(one), h("b", values[step] == null ? "–" : (data.formatExactly ?? data.format)(values[step])));
    fill(reading, h("strong", data.formatTime(data.times[step])), data.series.map(row));
  }

  plot.onpointermove = plot.onpointerdown = (event) => {
    const box = plot.getBoundingClientRect();
    read(Math.floor(((event.clientX - box.left) / box.width) * data.times.length));
  };
  plot.onpointerleave = (event) => event.pointerType === "mouse" && read(null);
  plot.onblur = () => read(null);
  plot.onfocus = () => read(step ?? Infinity);
  plot.onkeydown = (event) => {
    const target = { ArrowLeft: (step ?? Infinity) - 1, ArrowRight: (step ?? -1) + 1, Home: 0, End: Infinity, Escape: null };
    if (!(event.key in target)) return;
    event.preventDefault();
    read(target[event.key]);
  };
  read(null);

  /** Takes {times, series: [{name, color, values}], format, formatTime, nothing}, and any of `formatExactly`, `lines`, `whole` and `noLegend`. */
  return (fresh) => {
    data = fresh;
    const { times, series } = data;
    const heights = times.map((_, at) => series.map((one) => one.values[at] ?? 0));
    const most = Math.max(...heights.map((values) => (data.lines ? Math.max(...values) : sum(values))));
    const top = roundUp(most, data.whole);
    const paths = (data.lines ? lines : bars)(series, (value) => HEIGHT * (1 - value / top));
    const frame = { viewBox: `0 0 ${times.length} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": "true" };
    fill(picture, most > 0 ? h("svg", frame, paths) : h("span", data.nothing));
    fill(scale, most > 0 && [top, top / 2].map((value) => h("span", data.format(value))), h("span", "0"));
    fill(axis, [0, times.length >> 1, -1].map((at) => h("span", data.formatTime(times.at(at)))));
    fill(legend, !data.noLegend && series.map(swatch));
    read(step);
  };
}

export const swatch = ({ name, color }) => h("span.swatch", h(`i.${color}`), h("span", { title: name }, name));
export const sum = (values) => values.reduce((total, value) => total + value, 0);

/** Rounds the axis maximum up, so that both it and the midpoint are round numbers. */
function roundUp(value, whole) {
  const unit = 10 ** Math.floor(Math.log10(value || 1));
  const tops = [1, 2, 3, 4, 5, 6, 8, 10].map((times) => times * unit);
  return tops.find((top) => top >= value && !(whole && top % 2)) ?? 10 * unit;
}

function bars(series, y) {
  const stacked = [];
  return series.map(({ color, values }) => {
    const shapes = values.map((value, at) => {
      const base = stacked[at] ?? 0;
      stacked[at] = base + value;
      return value ? `M${at + 0.14} ${y(base)}V${y(base + value)}h0.72V${y(base)}z` : "";
    });
    return h(`path.bar.${color}`, { d: shapes.join("") });
  });
}

function lines(series, y) {
  return series.map(({ color, values }) => {
    // A step with no value breaks the line, and "h0" makes a lone point show as a dot.
    const point = (value, at) => `${values[at - 1] == null ? "M" : "L"}${at + 0.5} ${y(value)}h0`;
    return h(`path.line.${color}`, { d: values.map((value, at) => (value == null ? "" : point(value, at))).join("") });
  });
}
