/** @file The brush that paints what stays still. */

import { getElement, setStyleVariables } from "../dom.js";
import { bindSlider, renderField } from "../fields.js";
import { bindPointer } from "../gestures.js";
import { clamp, formatPercent, roundTo } from "../numbers.js";
import { getState, updateState } from "../state.js";
import { commitRevision, getDocument, updateRevision } from "./document.js";
import { getPhoto } from "./photo.js";

const CANVAS_SIZE = 1024;
const PAINT_COLOR = "#4cc9f0";
const COORDINATE_DIGITS = 4;
/** Points closer together than this fraction of the radius are dropped, to keep requests small. */
const MIN_POINT_SPACING = 0.3;
const TOOLS = ["turn", "paint", "erase"];

let drawnStrokes = null;

/** `brushSize` is the diameter as a percentage of the photo's longer side. */
function getRadius({ brushSize }) {
  return brushSize / 200;
}

function getPoint({ clientX, clientY }) {
  const { left, top, width, height } = getElement("mask").getBoundingClientRect();
  return [(clientX - left) / width, (clientY - top) / height].map((value) =>
    roundTo(clamp(value, [0, 1]), COORDINATE_DIGITS),
  );
}

function startStroke(press) {
  const state = getState();
  const earlierStrokes = getDocument(state).current.strokes;
  const radius = getRadius(state);
  let points = [];
  const addPoint = (event) => {
    const [x, y] = getPoint(event);
    const [lastX, lastY] = points.at(-1) ?? [Infinity, Infinity];
    if (Math.hypot(x - lastX, y - lastY) < MIN_POINT_SPACING * radius) return;
    points = [...points, [x, y]];
    updateRevision({
      strokes: [...earlierStrokes, { radius, erases: state.tool === "erase", points }],
    });
  };
  addPoint(press);
  return { onMove: addPoint, onEnd: commitRevision };
}

function drawStrokes(canvas, photo, strokes) {
  const scale = CANVAS_SIZE / Math.max(photo.width, photo.height);
  canvas.width = Math.round(photo.width * scale); // which also clears it
  canvas.height = Math.round(photo.height * scale);
  const context = canvas.getContext("2d");
  Object.assign(context, { strokeStyle: PAINT_COLOR, lineCap: "round", lineJoin: "round" });
  for (const { radius, erases, points } of strokes) {
    context.globalCompositeOperation = erases ? "destination-out" : "source-over";
    context.lineWidth = 2 * radius * CANVAS_SIZE;
    context.beginPath();
    // The first point is repeated, so that a single click leaves a dot.
    for (const [x, y] of [points[0], ...points])
      context.lineTo(x * canvas.width, y * canvas.height);
    context.stroke();
  }
}

export function renderBrush(state) {
  const photo = getPhoto(state);
  const { strokes } = getDocument(state).current;
  const canvas = getElement("mask");
  const isBrushing = state.tool !== "turn";
  canvas.hidden = !isBrushing;
  for (const tool of TOOLS) getElement(`${tool}-tool`).ariaPressed = tool === state.tool;
  renderField("brush-size", state.brushSize);
  getElement("clear-mask").disabled = strokes.length === 0;
  const diameter = (2 * getRadius(state) * Math.max(photo.width, photo.height)) / photo.width;
  getElement("brush-cursor").style.width = formatPercent(diameter);
  if (isBrushing && (strokes !== drawnStrokes || strokes.length === 0))
    drawStrokes(canvas, photo, strokes);
  if (isBrushing) drawnStrokes = strokes;
}

export function initializeBrush() {
  const canvas = getElement("mask");
  bindPointer(canvas, startStroke);
  canvas.addEventListener("pointermove", (event) => {
    const [x, y] = getPoint(event).map(formatPercent);
    setStyleVariables(getElement("brush-cursor"), { x, y });
  });
  for (const tool of TOOLS)
    getElement(`${tool}-tool`).addEventListener("click", () => updateState({ tool }));
  bindSlider("brush-size", (brushSize) => updateState({ brushSize }));
  getElement("clear-mask").addEventListener("click", () => {
    updateRevision({ strokes: [] });
    commitRevision();
  });
}
