// The two charts of a task's page. Each has its figures in a table too, for screen readers.

import { h, table } from "./dom.js";
import { count, moment, percent } from "./words.js";

const WIDTH = innerWidth < 480 ? 320 : 440; // its text shrinks with it
const [HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [236, 46, WIDTH - 18, 32, 194];
const x = (share) => LEFT + share * (RIGHT - LEFT);

function frame(label, most, name, titles, ...marks) {
  const unit = 10 ** Math.floor(Math.log10(most / 4));
  const step = Math.max(name === count ? 1 : 0, unit * [1, 2, 5, 10].find((times) => times * unit * 4 >= most));
  const steps = Math.ceil(most / step);
  const y = (value) => BOTTOM - (value / (steps * step)) * (BOTTOM - TOP);
  const grid = Array.from({ length: steps + 1 }, (_, place) => [
    h("line.grid", { x1: LEFT, x2: RIGHT, y1: y(place * step), y2: y(place * step) }),
    h("text", { x: LEFT - 6, y: y(place * step) + 4, "text-anchor": "end" }, name(place * step)),
  ]);
  return h(
    "svg.chart",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": label },
    grid,
    h("text", { x: 0, y: 11 }, titles[0]),
    h("text", { x: x(0.5), y: HEIGHT - 4, "text-anchor": "middle" }, titles[1]),
    marks.map((mark) => mark(y)),
  );
}

const tick = (share, text, anchor = "middle") => h("text", { x: x(share), y: BOTTOM + 17, "text-anchor": anchor }, text);
const figures = (label, head, rows) => h("details", h("summary", "The figures"), table(label, head, rows));

export function curveChart(id, { curve, guarantee }, limit) {
  const most = Math.max(0.02, (limit ?? 0) * 1.3, guarantee?.error ?? 0, ...curve.map(({ error }) => error));
  const label = `${id}: the share of mistakes against the share of texts automated`;
  const chart = frame(label, most, (share) => percent(share, 1), ["Wrong, among those automated", "Texts automated, the surest first"], (y) => [
    [0, 0.25, 0.5, 0.75, 1].map((share) => tick(share, percent(share))),
    limit && h("line.limit", { x1: LEFT, x2: RIGHT, y1: y(limit), y2: y(limit) }),
    limit && h("text.limit", { x: LEFT + 6, y: y(limit) - 6 }, `Your limit, ${percent(limit, 1)}`),
    h("path.curve", { d: `M${curve.map((point) => `${x(point.accepted)},${y(point.error)}`).join("L")}` }),
    guarantee && h("circle.point", { cx: x(guarantee.accepted), cy: y(guarantee.error), r: 6 }),
  ]);
  const rows = curve.map(({ accepted, error }) => [percent(accepted), percent(error, 1)]);
  return [chart, figures(label, ["Automated", "Wrong"], rows)];
}

export function trafficChart(id, hours) {
  const HOUR = 3600e3;
  const starts = hours.map(({ start }) => Date.parse(start));
  const first = Math.min(starts[0], starts.at(-1) - 23 * HOUR);
  const span = starts.at(-1) + HOUR - first;
  const label = `${id}: decisions by the hour`;
  const width = Math.max(1, ((RIGHT - LEFT) * HOUR * 0.8) / span);
  const most = Math.max(...hours.map(({ decisions }) => decisions));
  const chart = frame(label, most, count, ["Decisions an hour", ""], (y) => [
    tick(0, moment(first), "start"),
    tick(1, moment(first + span), "end"),
    hours.map(({ decisions, accepted, unfamiliar }, place) => {
      const part = (kind, from, to) =>
        h(`rect.${kind}`, { x: x((starts[place] - first) / span), width, y: y(to), height: y(from) - y(to) });
      const familiar = decisions - unfamiliar;
      return [part("sure", 0, accepted), part("unsure", accepted, familiar), part("unfamiliar", familiar, decisions)];
    }),
  ]);
  const kinds = { sure: "Sure", unsure: "Unsure", unfamiliar: "Unlike the examples" };
  const rows = hours.map((hour) => [moment(hour.start), ...[hour.decisions, hour.accepted, hour.unfamiliar].map((n) => count(n))]);
  return [
    chart,
    h("p.legend", Object.entries(kinds).map(([kind, text]) => h(`span.${kind}`, text))),
    figures(label, ["Hour", "Decisions", kinds.sure, kinds.unfamiliar], rows),
  ];
}
