/** @file The description of the selected model, and the view that it permits. */

import { fetchData } from "../api.js";
import { findModel } from "../models.js";
import { clamp, roundTo } from "../numbers.js";
import { watchResource } from "../resource.js";
import { updateState } from "../state.js";

/** How far the camera may leave the trained range. */
const EXTRAPOLATION_DEGREES = 10;

/** Return the selected model's `{description}` or `{error}`, or null while it loads. */
export function getModelReply(state) {
  return state.model?.request.name === state.explore.model ? state.model : null;
}

export function getDescription(state) {
  return getModelReply(state)?.description ?? null;
}

/** @returns {{yaw: [number, number], pitch: [number, number]}} In whole degrees. */
export function getCameraLimits(description) {
  const extend = ([minimum, maximum], limit) => [
    Math.max(Math.floor(minimum) - EXTRAPOLATION_DEGREES, -limit),
    Math.min(Math.ceil(maximum) + EXTRAPOLATION_DEGREES, limit),
  ];
  return { yaw: extend(description.yaw_range, 180), pitch: extend(description.pitch_range, 90) };
}

/** Clamp a camera to the limits. The yaw of a 360° model wraps around instead. */
export function constrainCamera(description, { yaw, pitch }) {
  const limits = getCameraLimits(description);
  return {
    yaw: roundTo(
      description.is_360 ? yaw - 360 * Math.round(yaw / 360) : clamp(yaw, limits.yaw),
      2,
    ),
    pitch: roundTo(clamp(pitch ?? description.default_pitch, limits.pitch), 2),
  };
}

/** Return the parameters of the view to render, or null while the model loads. */
export function getView(state) {
  const description = getDescription(state);
  if (!description) return null;
  const { model, seed, mix, truncation, layer } = state.explore;
  const camera = constrainCamera(description, state.explore);
  return {
    model,
    seed,
    mix,
    truncation,
    ...camera,
    layer: description.has_geometry ? layer : "rgb",
  };
}

/** Return a file name without suffix, such as `faces-seed3`. */
export function formatFileStem({ model, seed, mix }) {
  const modelStem = model.replace(/(\/model)?\.\w+$/, "").replace(/[^\p{L}\p{N}]+/gu, "-");
  return `${modelStem}-seed${seed}${mix === null ? "" : `-mix${mix}`}`;
}

export function watchModel() {
  watchResource({
    getRequest(state) {
      const name = state.explore.model;
      if (state.page !== "explore" || name === null || !state.models) return null;
      return { name, version: findModel(state, name)?.version };
    },
    load: ({ name }, signal) => fetchData("model", { query: { name }, signal }),
    onLoad: (description, request) => updateState({ model: { request, description } }),
    onError: (error, request) => updateState({ model: { request, error: error.message } }),
  });
}
