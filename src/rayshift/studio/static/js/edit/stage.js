/** @file The photo on the Edit page, with its zoom and its before-and-after divider. */

import { getElement, renderImage, setStyleVariables } from "../dom.js";
import { bindSlider, renderField } from "../fields.js";
import { bindPointer } from "../gestures.js";
import { clamp } from "../numbers.js";
import { getState, updateState } from "../state.js";
import { getActiveFaceIndex, getPhoto } from "./photo.js";
import { getOriginalBlob, getShownPreview, isPreviewCurrent } from "./preview.js";

/** When zoomed, the shorter side of the stage spans this many face widths. */
const ZOOMED_FACE_WIDTHS = 2.4;

function getZoom(state) {
  if (!state.isZoomed) return { "zoomed-width": "0px", "center-x": 0.5, "center-y": 0.5 };
  const [left, top, right, bottom] = getPhoto(state).faces[getActiveFaceIndex(state)].box;
  return {
    "zoomed-width": `${100 / (ZOOMED_FACE_WIDTHS * (right - left))}cqmin`,
    "center-x": (left + right) / 2,
    "center-y": (top + bottom) / 2,
  };
}

/** The divider's position is a percentage of the visible part of the photo. */
function moveDivider({ clientX }) {
  const canvas = getElement("canvas");
  const [photoBox, stageBox] = [canvas, canvas.parentElement].map((each) =>
    each.getBoundingClientRect(),
  );
  const left = Math.max(photoBox.left, stageBox.left);
  const right = Math.min(photoBox.right, stageBox.right);
  updateState({
    comparePercent: clamp(Math.round((100 * (clientX - left)) / (right - left)), [0, 100]),
  });
}

export function renderStage(state) {
  const { width, height } = getPhoto(state);
  const canvas = getElement("canvas");
  const original = state.comparePercent > 0 && getOriginalBlob(state);
  setStyleVariables(canvas, {
    aspect: width / height,
    compare: original ? state.comparePercent / 100 : 0,
    ...getZoom(state),
  });
  canvas.ariaBusy = !isPreviewCurrent(state);
  canvas.classList.toggle("dragging", state.isDragging);
  renderImage(getElement("preview"), getShownPreview(state)?.blob);
  renderImage(getElement("original"), original);
  getElement("divider").hidden = !original;
  renderField("compare", state.comparePercent);
  getElement("zoom").ariaPressed = state.isZoomed;
}

export function initializeStage() {
  bindSlider("compare", (comparePercent) => updateState({ comparePercent }));
  bindPointer(getElement("divider"), () => ({ onMove: moveDivider }));
  getElement("zoom").addEventListener("click", () =>
    updateState({ isZoomed: !getState().isZoomed }),
  );
}
