/** @file The controls of the active face: yaw, pitch, roll and gaze. */

import { getElement, setText } from "../dom.js";
import {
  bindDraftSlider,
  bindNumberField,
  buildAngleControl,
  renderBand,
  renderField,
} from "../fields.js";
import { clamp, formatDegrees, roundTo } from "../numbers.js";
import { watchResource } from "../resource.js";
import { getState, isEqual, updateState } from "../state.js";
import { NO_TURN, commitRevision, getTurn, updateTurn } from "./document.js";
import { getActiveFaceIndex, getEditRequest, getPhoto, sendPhotoRequest } from "./photo.js";

/** The largest turns that the controls offer, in degrees, unless facing the camera takes more. */
const TURN_LIMITS = { yaw: 45, pitch: 30, roll: 30 };
const AXES = Object.keys(TURN_LIMITS);

/** @returns {[number, number]} */
function getTurnLimits(face, axis) {
  const limit = Math.min(Math.max(TURN_LIMITS[axis], Math.ceil(Math.abs(face.angles[axis]))), 90);
  return [-limit, limit];
}

/** Return the active face's reliable [minimum, maximum] turn by axis, or null while it loads. */
function getReliableRange(state) {
  const { request, range } = state.reliableRange ?? {};
  const isCurrent =
    request?.key === state.edit.photo && request.body.face === getActiveFaceIndex(state);
  return isCurrent ? range : null;
}

/** Return the axes on which the active face is turned beyond its reliable range. */
export function getUnreliableAxes(state) {
  const range = getReliableRange(state);
  const turn = getTurn(state, getActiveFaceIndex(state));
  return AXES.filter((axis) => range && clamp(turn[axis], range[axis]) !== turn[axis]);
}

function watchReliableRange() {
  watchResource({
    getRequest(state) {
      if (!getPhoto(state)) return null;
      const { model, strokes } = getEditRequest(state);
      return { key: state.edit.photo, body: { model, strokes, face: getActiveFaceIndex(state) } };
    },
    load: ({ key, body }, signal) => sendPhotoRequest(key, "/range", { body, signal }),
    onLoad: ({ data }, request) => updateState({ reliableRange: { request, range: data } }),
  });
}

/**
 * Set some of a face's angles, within the limits of the controls.
 * @param {number} faceIndex
 * @param {{yaw?: number, pitch?: number, roll?: number}} angles
 */
export function setTurnAngles(faceIndex, angles) {
  const face = getPhoto(getState()).faces[faceIndex];
  const clamped = Object.entries(angles).map(([axis, angle]) => [
    axis,
    roundTo(clamp(angle, getTurnLimits(face, axis)), 2),
  ]);
  updateTurn(faceIndex, Object.fromEntries(clamped));
}

/** Change the active face's turn as one undo step. */
function commitTurn(changes) {
  updateTurn(getActiveFaceIndex(getState()), changes);
  commitRevision();
}

function faceCamera() {
  const faceIndex = getActiveFaceIndex(getState());
  const { angles } = getPhoto(getState()).faces[faceIndex];
  setTurnAngles(
    faceIndex,
    Object.fromEntries(AXES.map((axis) => [axis, -Math.round(angles[axis])])),
  );
  commitRevision();
}

export function renderAngles(state) {
  const faceIndex = getActiveFaceIndex(state);
  const face = getPhoto(state).faces[faceIndex];
  const turn = getTurn(state, faceIndex);
  for (const axis of AXES) {
    const limits = getTurnLimits(face, axis);
    const reliableRange = getReliableRange(state)?.[axis];
    renderField(`turn-${axis}`, turn[axis], limits);
    renderField(`turn-${axis}-slider`, turn[axis], limits);
    renderBand(`turn-${axis}-slider`, reliableRange ?? [0, 0]);
    const [before, after] = [face.angles[axis], face.angles[axis] + turn[axis]].map(formatDegrees);
    setText(
      getElement(`turn-${axis}-angle`),
      turn[axis] === 0 ? `head at ${before}` : `head ${before} → ${after}`,
    );
    setText(
      getElement(`turn-${axis}-range`),
      reliableRange ? `reliable ${reliableRange.map(formatDegrees).join(" to ")}` : "",
    );
    getElement(`turn-${axis}-control`).classList.toggle(
      "unreliable",
      getUnreliableAxes(state).includes(axis),
    );
  }
  const hasGazeAngles = Array.isArray(turn.gaze);
  getElement("gaze").value = hasGazeAngles ? "angles" : turn.gaze;
  getElement("gaze-angles").hidden = !hasGazeAngles;
  if (hasGazeAngles) {
    renderField("gaze-yaw", turn.gaze[0]);
    renderField("gaze-pitch", turn.gaze[1]);
  }
  getElement("reset-face").disabled = isEqual(turn, NO_TURN);
}

/** Remove the previous photo's values from the disabled controls. */
export function clearAngles() {
  for (const axis of AXES) {
    for (const suffix of ["", "-slider"]) renderField(`turn-${axis}${suffix}`, 0);
    for (const suffix of ["-angle", "-range"]) setText(getElement(`turn-${axis}${suffix}`), "");
    renderBand(`turn-${axis}-slider`, [0, 0]);
    getElement(`turn-${axis}-control`).classList.remove("unreliable");
  }
  getElement("gaze").value = NO_TURN.gaze;
  getElement("gaze-angles").hidden = getElement("face-list").hidden = true;
}

export function initializeAngles() {
  watchReliableRange();
  for (const axis of AXES) {
    const setAngle = (angle) => setTurnAngles(getActiveFaceIndex(getState()), { [axis]: angle });
    buildAngleControl(`turn-${axis}`, axis);
    bindNumberField(`turn-${axis}`, (angle) => commitTurn({ [axis]: angle }));
    bindDraftSlider(`turn-${axis}-slider`, setAngle, commitRevision);
  }
  getElement("gaze").addEventListener("change", ({ target: { value } }) => {
    commitTurn({ gaze: value === "angles" ? [0, 0] : value });
  });
  for (const [index, id] of ["gaze-yaw", "gaze-pitch"].entries()) {
    bindNumberField(id, (angle) => {
      const { gaze } = getTurn(getState(), getActiveFaceIndex(getState()));
      commitTurn({ gaze: gaze.with(index, angle) });
    });
  }
  getElement("face-camera").addEventListener("click", faceCamera);
  getElement("reset-face").addEventListener("click", () => commitTurn(NO_TURN));
}
