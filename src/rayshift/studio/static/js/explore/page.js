/** @file The Explore page and its controls. */

import { createElement, getElement, renderChildren, renderOptions, setText } from "../dom.js";
import {
  bindDraftSlider,
  bindNumberField,
  buildAngleControl,
  renderBand,
  renderField,
} from "../fields.js";
import { getModelOptions, selectDefaultModel } from "../models.js";
import { formatDegrees } from "../numbers.js";
import { subscribePage, updateParameters } from "../state.js";
import { initializeFrame } from "./frame.js";
import { getCameraLimits, getDescription, getView, watchModel } from "./model.js";
import { initializeSeedGrid } from "./seed-grid.js";
import { initializeVideo } from "./video.js";

const AXES = ["yaw", "pitch"];
const RANDOM_SEED_COUNT = 100_000;

/** Select a model, at its default camera. */
export function selectModel(name) {
  updateParameters("explore", { model: name, yaw: 0, pitch: null });
}

function renderModelList({ models, explore }) {
  renderOptions(
    getElement("explore-model"),
    getModelOptions(models ?? [], explore.model),
    explore.model ?? "",
  );
  const damaged = models?.filter(({ error }) => error) ?? [];
  getElement("damaged-models").hidden = damaged.length === 0;
  renderChildren(getElement("damaged-model-list"), damaged, () =>
    damaged.map(({ error }) => createElement("li", {}, error)),
  );
}

function renderCamera(description, view) {
  const limits = getCameraLimits(description);
  for (const axis of AXES) {
    const trainedRange = description[`${axis}_range`];
    renderField(`camera-${axis}`, view[axis], limits[axis]);
    renderField(`camera-${axis}-slider`, view[axis], limits[axis]);
    renderBand(`camera-${axis}-slider`, trainedRange);
    setText(
      getElement(`camera-${axis}-range`),
      `trained ${trainedRange.map(formatDegrees).join(" to ")}`,
    );
  }
}

function renderControls(state) {
  selectDefaultModel("explore");
  renderModelList(state);
  for (const name of ["seed", "mix", "truncation"]) renderField(name, state.explore[name]);
  renderField("truncation-slider", state.explore.truncation);
  const description = getDescription(state);
  setText(getElement("model-summary"), description?.summary ?? "");
  setText(
    getElement("mix-hint"),
    description ? `The mix seed gives the ${description.mixed_part}.` : "",
  );
  getElement("camera-controls").hidden = !description?.needs_camera;
  getElement("depth-control").hidden = !description?.has_geometry;
  getElement("depth").checked = state.explore.layer === "depth";
  if (description) renderCamera(description, getView(state));
}

export function initializeExplorePage() {
  const createSetter = (name) => (value) => updateParameters("explore", { [name]: value });
  for (const name of ["seed", "mix", "truncation"]) bindNumberField(name, createSetter(name));
  bindDraftSlider("truncation-slider", createSetter("truncation"));
  for (const axis of AXES) {
    buildAngleControl(`camera-${axis}`, axis);
    bindNumberField(`camera-${axis}`, createSetter(axis));
    bindDraftSlider(`camera-${axis}-slider`, createSetter(axis));
  }
  getElement("explore-model").addEventListener("change", ({ target }) => selectModel(target.value));
  getElement("depth").addEventListener("change", ({ target }) => {
    updateParameters("explore", { layer: target.checked ? "depth" : "rgb" });
  });
  getElement("shuffle").addEventListener("click", () => {
    updateParameters("explore", { seed: Math.floor(Math.random() * RANDOM_SEED_COUNT) });
  });
  subscribePage("explore", renderControls);
  watchModel();
  initializeFrame();
  initializeSeedGrid();
  initializeVideo();
}
