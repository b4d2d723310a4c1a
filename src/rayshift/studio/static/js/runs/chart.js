/** @file An SVG line chart with labeled axes. */

import { createElement, createSvgElement } from "../dom.js";
import { formatNumber, roundTo } from "../numbers.js";

const WIDTH = 320;
const HEIGHT = 170;
const PLOT = { left: 48, right: 306, top: 8, bottom: 134 };
const TARGET_TICK_COUNT = 4;

/** Return ticks at a multiple of 1, 2 or 5 times a power of ten that enclose `values`. */
function computeTicks(values) {
  let [minimum, maximum] = [Math.min(...values), Math.max(...values)];
  if (minimum === maximum) {
    const padding = Math.abs(minimum) / 10 || 1;
    [minimum, maximum] = [minimum - padding, maximum + padding];
  }
  const roughStep = (maximum - minimum) / TARGET_TICK_COUNT;
  const magnitude = 10 ** Math.floor(Math.log10(roughStep));
  const step = magnitude * [1, 2, 5, 10].find((factor) => factor * magnitude >= roughStep);
  const [first, last] = [Math.floor(minimum / step), Math.ceil(maximum / step)];
  return Array.from({ length: last - first + 1 }, (_, index) => (first + index) * step);
}

function createScale(ticks, start, end) {
  return (value) =>
    roundTo(start + ((end - start) * (value - ticks[0])) / (ticks.at(-1) - ticks[0]), 1);
}

/**
 * @param {string} title
 * @param {([number, number][] | undefined)[]} series For each run, its finite (kimg, value) points.
 * @returns {HTMLElement}
 */
export function createChart(title, series) {
  const allPoints = series.flatMap((points) => points ?? []);
  const xTicks = computeTicks([0, ...allPoints.map(([kimg]) => kimg)]);
  const yTicks = computeTicks(allPoints.map(([, value]) => value));
  const scaleX = createScale(xTicks, PLOT.left, PLOT.right);
  const scaleY = createScale(yTicks, PLOT.bottom, PLOT.top);
  const svg = createSvgElement("svg", {
    viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
    role: "img",
    "aria-label": `${title} by kimg`,
  });
  for (const tick of yTicks) {
    const y = scaleY(tick);
    svg.append(
      createSvgElement("line", { x1: PLOT.left, x2: PLOT.right, y1: y, y2: y }),
      createSvgElement("text", { class: "y-tick", x: PLOT.left - 6, y }, formatNumber(tick, 6)),
    );
  }
  for (const tick of xTicks) {
    svg.append(
      createSvgElement(
        "text",
        { class: "x-tick", x: scaleX(tick), y: PLOT.bottom + 16 },
        formatNumber(tick, 6),
      ),
    );
  }
  svg.append(
    createSvgElement(
      "text",
      { class: "x-label", x: (PLOT.left + PLOT.right) / 2, y: HEIGHT - 4 },
      "kimg",
    ),
  );
  const caption = createElement("figcaption", {}, createElement("span", {}, title));
  for (const [index, points] of series.entries()) {
    if (!points) continue;
    const className = `series-${index}`;
    const coordinates = points.map(([kimg, value]) => [scaleX(kimg), scaleY(value)]);
    const [cx, cy] = coordinates.at(-1);
    svg.append(
      createSvgElement("polyline", { class: className, points: coordinates.join(" ") }),
      createSvgElement("circle", { class: className, cx, cy, r: 2.5 }),
    );
    caption.append(
      createElement(
        "span",
        { className, title: "Latest value" },
        formatNumber(points.at(-1)[1], 3),
      ),
    );
  }
  return createElement("figure", { className: "chart" }, caption, svg);
}
