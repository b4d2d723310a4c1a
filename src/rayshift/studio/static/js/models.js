/** @file The list of models. Polling it also detects that the server has stopped or returned. */

import { fetchData } from "./api.js";
import { watchResource } from "./resource.js";
import { getState, updateParameters, updateState } from "./state.js";

/**
 * @typedef {object} ModelEntry
 * @property {string} name
 * @property {string} version Changes when the file does.
 * @property {boolean} can_edit Whether it can turn heads in photos.
 * @property {string | null} error Why it cannot be loaded.
 */

/** @returns {ModelEntry | undefined} */
export function findModel(state, name) {
  return state.models?.find((entry) => entry.name === name);
}

/**
 * @param {ModelEntry[]} entries
 * @param {string | null} selectedName Stays in the list even if its file has gone.
 */
export function getModelOptions(entries, selectedName) {
  const options = entries.map(({ name, error }) => ({
    value: name,
    label: error ? `${name} (damaged)` : name,
  }));
  const isListed = selectedName === null || entries.some(({ name }) => name === selectedName);
  return isListed ? options : [...options, { value: selectedName, label: selectedName }];
}

export function initializeModels() {
  watchResource({
    getRequest: () => "models",
    isPolled: true,
    load: (path, signal) => fetchData(path, { signal }),
    onLoad: (models) => updateState({ models }),
  });
}

/** Select the first usable model that satisfies `predicate`, unless the address names one. */
export function selectDefaultModel(page, predicate = () => true) {
  const state = getState();
  const entry =
    state[page].model === null && state.models?.find((model) => !model.error && predicate(model));
  if (entry) updateParameters(page, { model: entry.name });
}
