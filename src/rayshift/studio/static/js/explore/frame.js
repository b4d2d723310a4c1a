/** @file The rendered frame: loading it, orbiting by dragging it, and saving it. */

import { fetchData } from "../api.js";
import { getElement, renderImage, saveBlob, setText } from "../dom.js";
import { formatSentence } from "../errors.js";
import { bindArrowKeys, bindPointer, createOrbitGesture } from "../gestures.js";
import { stepToMultiple } from "../numbers.js";
import { watchResource } from "../resource.js";
import { getState, isEqual, subscribePage, updateParameters, updateState } from "../state.js";
import {
  constrainCamera,
  formatFileStem,
  getDescription,
  getModelReply,
  getView,
} from "./model.js";

const DEGREES_PER_WIDTH = 100;
const DEGREES_PER_WIDTH_360 = 300;

function getFrameRequest(state) {
  const view = state.page === "explore" && getView(state);
  if (!view) return null;
  const isDraft = state.isDragging && getDescription(state).has_draft;
  return { view, quality: isDraft ? "draft" : "final", version: state.model.request.version };
}

/** Return the frame on display. A frame of another model is never shown. */
function getShownFrame(state) {
  return getDescription(state) && state.frame?.request.view.model === state.explore.model
    ? state.frame
    : null;
}

function setCamera(camera) {
  const description = getDescription(getState());
  if (description?.needs_camera) updateParameters("explore", constrainCamera(description, camera));
}

function startOrbit(press) {
  const state = getState();
  const description = getDescription(state);
  if (!description?.needs_camera) return null;
  const width = getElement("view").clientWidth;
  const yawDegrees = description.is_360 ? DEGREES_PER_WIDTH_360 : DEGREES_PER_WIDTH;
  const degreesPerPixel = [yawDegrees / width, DEGREES_PER_WIDTH / width];
  return createOrbitGesture(press, {
    initial: getView(state),
    degreesPerPixel,
    setAngles: setCamera,
  });
}

function saveFrame() {
  const {
    blob,
    request: { view },
  } = getShownFrame(getState());
  const camera = getDescription(getState()).needs_camera
    ? `-yaw${view.yaw}-pitch${view.pitch}`
    : "";
  saveBlob(
    blob,
    `${formatFileStem(view)}${camera}${view.layer === "rgb" ? "" : `-${view.layer}`}.png`,
  );
}

function renderFrame(state) {
  const frame = getShownFrame(state);
  const error = getModelReply(state)?.error;
  const view = getElement("view");
  renderImage(getElement("view-image"), frame?.blob);
  view.ariaBusy = !error && !isEqual(frame?.request, getFrameRequest(state));
  view.classList.toggle("orbitable", Boolean(getDescription(state)?.needs_camera));
  const message = getElement("view-message");
  message.classList.toggle("failure", Boolean(error));
  setText(message, error ? formatSentence(error) : frame ? "" : "Loading the model…");
  getElement("save-image").disabled = !frame;
}

export function initializeFrame() {
  watchResource({
    getRequest: getFrameRequest,
    getScope: ({ view: { model, seed, mix, layer } }) => [model, seed, mix, layer],
    load: ({ view, quality }, signal) =>
      fetchData("render", { body: { ...view, quality }, signal }),
    onLoad: (blob, request) => updateState({ frame: { request, blob } }),
  });
  bindPointer(getElement("view"), startOrbit);
  bindArrowKeys(getElement("view"), (yawStep, pitchStep) => {
    const view = getView(getState());
    if (view)
      setCamera({
        yaw: stepToMultiple(view.yaw, yawStep),
        pitch: stepToMultiple(view.pitch, pitchStep),
      });
  });
  getElement("save-image").addEventListener("click", saveFrame);
  subscribePage("explore", renderFrame);
}
