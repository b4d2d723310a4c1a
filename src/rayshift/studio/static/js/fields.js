/** @file Number fields and sliders. Their `min`, `max` and `step` attributes define what is valid. */

import { createElement, getElement, setAttributes, setStyleVariables } from "./dom.js";
import { getFieldLabel, showError } from "./errors.js";
import { clamp } from "./numbers.js";
import { updateState } from "./state.js";

/** Fields with typed text that has not been committed. Rendering must not overwrite it. */
const dirtyFields = new WeakSet();

/**
 * @param {string} id A number input. Unless it is `required`, it may be empty, which gives null.
 * @param {(value: number | null) => void} onChange Called with valid values only.
 */
export function bindNumberField(id, onChange) {
  const input = getElement(id);
  input.addEventListener("input", () => dirtyFields.add(input));
  input.addEventListener("blur", () => dirtyFields.delete(input));
  input.addEventListener("change", () => {
    dirtyFields.delete(input);
    if (input.validity.valid) {
      onChange(input.value === "" ? null : input.valueAsNumber);
      return;
    }
    const kind = input.step === "any" ? "a number" : "a whole number";
    showError(
      { message: `${getFieldLabel(input)} must be ${kind} from ${input.min} to ${input.max}` },
      id,
    );
  });
}

/**
 * @param {string} id A range input.
 * @param {(value: number) => void} onInput Called for every intermediate value.
 * @param {() => void} [onCommit] Called when the gesture ends.
 */
export function bindSlider(id, onInput, onCommit) {
  const input = getElement(id);
  input.addEventListener("input", () => onInput(input.valueAsNumber));
  input.addEventListener("change", () => onCommit?.());
}

/** Like `bindSlider`, but frames are drafts while the pointer holds the slider. */
export function bindDraftSlider(id, onInput, onCommit) {
  bindSlider(id, onInput, onCommit);
  const input = getElement(id);
  input.addEventListener("pointerdown", () => updateState({ isDragging: true }));
  for (const type of ["pointerup", "pointercancel", "change", "blur"]) {
    input.addEventListener(type, () => updateState({ isDragging: false }));
  }
}

/**
 * @param {string} id A number or range input.
 * @param {number | null} value
 * @param {[number, number]} [range] New limits.
 */
export function renderField(id, value, range) {
  const input = getElement(id);
  // Assigning even an unchanged value lays the field out again, at every step of a drag.
  if (range && range.join() !== [input.min, input.max].join()) [input.min, input.max] = range;
  const text = String(value ?? "");
  if (!dirtyFields.has(input) && (input.value !== text || input.validity.badInput))
    input.value = text;
}

/**
 * Fill the element `ID-control` with a label, the slider `ID-slider`, the number field `ID`, and the
 * hints `ID-angle` and `ID-range`.
 * @param {string} id
 * @param {"yaw" | "pitch" | "roll"} axis
 */
export function buildAngleControl(id, axis) {
  const label = createElement(
    "label",
    { id: `${id}-label`, htmlFor: id },
    axis[0].toUpperCase() + axis.slice(1),
  );
  const slider = createElement("input", {
    id: `${id}-slider`,
    type: "range",
    className: "banded",
    min: -45,
    max: 45,
  });
  setAttributes(slider, { "aria-labelledby": label.id, dir: axis === "pitch" ? "ltr" : "rtl" });
  const field = createElement("input", { id, type: "number", step: "any", required: true });
  setAttributes(field, { "data-field": axis, "aria-describedby": `${id}-range` });
  const hints = ["angle", "range"].map((name) =>
    createElement("span", { id: `${id}-${name}`, className: `${name}-hint` }),
  );
  getElement(`${id}-control`).append(
    label,
    slider,
    field,
    createElement("p", { className: "hint" }, ...hints),
  );
}

/**
 * Highlight part of a slider's track.
 * @param {string} id A range input whose limits are already set.
 * @param {[number, number]} range
 */
export function renderBand(id, range) {
  const slider = getElement(id);
  const [start, end] = range.map((value) =>
    clamp((value - slider.min) / (slider.max - slider.min), [0, 1]),
  );
  setStyleVariables(slider, { "band-start": start, "band-end": end });
}
