/** @file The draggable region and the marker of each head in the photo. */

import { createElement, getElement, renderChildren } from "../dom.js";
import { bindArrowKeys, bindPointer, createOrbitGesture } from "../gestures.js";
import { formatPercent, stepToMultiple } from "../numbers.js";
import { getState, updateParameters } from "../state.js";
import { setTurnAngles } from "./angles.js";
import { commitRevision, getTurn } from "./document.js";
import { getActiveFaceIndex, getPhoto } from "./photo.js";

const DEGREES_PER_FACE_WIDTH = 30;
/** A smaller face is dragged as if it had this width, so that single degrees stay reachable. */
const MIN_FACE_WIDTH_PX = 120;

function positionElement(element, [left, top, right, bottom]) {
  const box = { left, top, width: right - left, height: bottom - top };
  for (const [name, fraction] of Object.entries(box)) element.style[name] = formatPercent(fraction);
}

function getBounds(points) {
  const [xs, ys] = [points.map(([x]) => x), points.map(([, y]) => y)];
  return [Math.min(...xs), Math.min(...ys), Math.max(...xs), Math.max(...ys)];
}

function startTurn(press, faceIndex, marker) {
  const degreesPerPixel = DEGREES_PER_FACE_WIDTH / Math.max(marker.offsetWidth, MIN_FACE_WIDTH_PX);
  updateParameters("edit", { face: faceIndex });
  return createOrbitGesture(press, {
    initial: getTurn(getState(), faceIndex),
    degreesPerPixel: [degreesPerPixel, degreesPerPixel],
    setAngles: (angles) => setTurnAngles(faceIndex, angles),
    onEnd: commitRevision,
  });
}

/**
 * Create a button clipped to the head's outline, followed by the marker of its face. The browser's
 * hit test then decides which head a press turns, and whether a touch drags or scrolls.
 */
function createHead({ box, outline }, faceIndex) {
  const bounds = getBounds(outline);
  const [left, top, right, bottom] = bounds;
  const vertices = outline.map(([x, y]) =>
    [(x - left) / (right - left), (y - top) / (bottom - top)].map(formatPercent).join(" "),
  );
  const region = createElement("button", {
    className: "head",
    ariaLabel: `Face ${faceIndex}. Drag, or use the arrow keys.`,
  });
  positionElement(region, bounds);
  region.style.clipPath = `polygon(${vertices})`;
  const marker = createElement(
    "div",
    { className: "marker", ariaHidden: true },
    createElement("span", {}, String(faceIndex)),
  );
  positionElement(marker, box);

  bindPointer(region, (press) => startTurn(press, faceIndex, marker));
  region.addEventListener("click", () => updateParameters("edit", { face: faceIndex }));
  bindArrowKeys(region, (yawStep, pitchStep) => {
    const { yaw, pitch } = getTurn(getState(), faceIndex);
    updateParameters("edit", { face: faceIndex });
    setTurnAngles(faceIndex, {
      yaw: stepToMultiple(yaw, yawStep),
      pitch: stepToMultiple(pitch, pitchStep),
    });
  });
  for (const type of ["keyup", "blur"])
    region.addEventListener(type, () => getState().isDragging || commitRevision());
  return [region, marker];
}

function createFaceButton(_, faceIndex) {
  return createElement(
    "button",
    { onclick: () => updateParameters("edit", { face: faceIndex }) },
    `Face ${faceIndex}`,
  );
}

export function renderHeads(state) {
  const { faces } = getPhoto(state);
  const [heads, faceList] = [getElement("heads"), getElement("face-list")];
  const key = [state.edit.photo, state.edit.model];
  renderChildren(heads, key, () => faces.flatMap(createHead));
  renderChildren(faceList, key, () => faces.map(createFaceButton));
  heads.classList.toggle("group", faces.length > 1);
  faceList.hidden = faces.length === 1;
  for (const buttons of [heads.querySelectorAll(".head"), faceList.children]) {
    for (const [index, button] of [...buttons].entries())
      button.ariaPressed = index === getActiveFaceIndex(state);
  }
}
