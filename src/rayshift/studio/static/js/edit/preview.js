/** @file Loading the preview and the original, and following the fits that previews start. */

import { getElement } from "../dom.js";
import { showError } from "../errors.js";
import { clamp } from "../numbers.js";
import { sleep, watchResource } from "../resource.js";
import { getState, isEqual, updateParameters, updateState } from "../state.js";
import { getActiveFaceIndex, getEditRequest, getPhoto, sendPhotoRequest } from "./photo.js";

// Limits of the longer side, in pixels.
const FINAL_SIZE = 1600;
const ZOOMED_SIZE = 4096;
const DRAFT_SIZE_RANGE = [384, 1024];
/** A draft is as large as needed to give the active face this width, in pixels. */
const DRAFT_FACE_WIDTH = 96;
const FIT_POLL_INTERVAL_MS = 200;

function getFinalSize(state) {
  return state.isZoomed ? ZOOMED_SIZE : FINAL_SIZE;
}

function getDraftSize(state) {
  const { faces, width, height } = getPhoto(state);
  const [left, , right] = faces[getActiveFaceIndex(state)].box;
  const faceFraction = ((right - left) * width) / Math.max(width, height);
  return clamp(Math.round(DRAFT_FACE_WIDTH / faceFraction), DRAFT_SIZE_RANGE);
}

function getPreviewRequest(state) {
  if (state.page !== "edit" || !getPhoto(state)) return null;
  const options = state.isDragging
    ? { size: getDraftSize(state), is_draft: true, active_face: getActiveFaceIndex(state) }
    : { size: getFinalSize(state) };
  const body = { ...getEditRequest(state), ...options };
  return { key: state.edit.photo, body, fitCount: state.fitCount };
}

/** Return the `{blob, lacksFit}` on display. A preview of another photo is never shown. */
export function getShownPreview(state) {
  return getPhoto(state) && state.preview?.request.key === state.edit.photo ? state.preview : null;
}

export function isPreviewCurrent(state) {
  return isEqual(state.preview?.request, getPreviewRequest(state));
}

export function getOriginalBlob({ original, edit }) {
  return original?.key === edit.photo ? original.blob : null;
}

/** Return the `{progress}` of the open photo's running fit, or null. */
export function getRunningFit({ fit, edit }) {
  return fit?.key === edit.photo && fit.model === edit.model && edit.fit === "on" ? fit : null;
}

function storePreview({ data, headers }, request) {
  updateState({
    preview: { request, blob: data, lacksFit: headers.get("X-Lacks-Fit") === "true" },
  });
  if (headers.get("X-Is-Fitting") === "true" && !getRunningFit(getState())) {
    updateState({ fit: { key: request.key, model: request.body.model, progress: 0 } });
  }
}

async function waitForFit({ key, model }, signal) {
  for (;;) {
    const { data } = await sendPhotoRequest(key, "/fit", { query: { model }, signal });
    signal.throwIfAborted();
    if (data.state !== "running") return;
    updateState({ fit: { key, model, progress: data.progress } });
    await sleep(FIT_POLL_INTERVAL_MS);
  }
}

/** The next preview request carries `fit: false`, which cancels the job on the server. */
function cancelFit() {
  updateParameters("edit", { fit: "off" });
  updateState({ fit: null });
}

export function initializePreview() {
  watchResource({
    getRequest: getPreviewRequest,
    getScope: ({ key, body }) => [key, body.model],
    load: ({ key, body }, signal) => sendPhotoRequest(key, "/preview", { body, signal }),
    onLoad: storePreview,
  });
  watchResource({
    getRequest(state) {
      if (!getPhoto(state) || state.comparePercent === 0) return null;
      const { model, strokes } = getEditRequest(state);
      return { key: state.edit.photo, body: { model, strokes, size: getFinalSize(state) } };
    },
    load: ({ key, body }, signal) => sendPhotoRequest(key, "/preview", { body, signal }),
    onLoad: ({ data }, { key }) => updateState({ original: { key, blob: data } }),
  });
  watchResource({
    getRequest: (state) => getRunningFit(state) && { key: state.fit.key, model: state.fit.model },
    load: waitForFit,
    onLoad: () => updateState({ fit: null, fitCount: getState().fitCount + 1 }),
    onError(error) {
      cancelFit();
      showError(error);
    },
  });
  getElement("cancel-fit").addEventListener("click", cancelFit);
  getElement("resume-fit").addEventListener("click", () => updateParameters("edit", { fit: "on" }));
}
