/** @file The part of the state that survives a reload, in the tab's sessionStorage. */

const STORAGE_KEY = "rayshift.state";

export const STORED_FIELDS = ["page", "explore", "edit", "runs", "documents"];

/**
 * Every revision in an undo stack lists all earlier strokes. Each is stored once and referred to by
 * index, because the quota is only about 5 MB.
 * @param {import("./state.js").State} state
 */
export function storeState(state) {
  const strokeIndices = new Map();
  const getStrokeIndex = (stroke) => {
    if (!strokeIndices.has(stroke)) strokeIndices.set(stroke, strokeIndices.size);
    return strokeIndices.get(stroke);
  };
  const fields = JSON.stringify(
    Object.fromEntries(STORED_FIELDS.map((name) => [name, state[name]])),
    (name, value) => (name === "strokes" ? value.map(getStrokeIndex) : value),
  );
  sessionStorage.setItem(
    STORAGE_KEY,
    JSON.stringify({ fields, strokes: [...strokeIndices.keys()] }),
  );
}

/** @returns {Partial<import("./state.js").State> | null} */
export function loadStoredState() {
  const stored = JSON.parse(sessionStorage.getItem(STORAGE_KEY));
  const reviveStrokes = (name, value) =>
    name === "strokes" ? value.map((index) => stored.strokes[index]) : value;
  return stored && JSON.parse(stored.fields, reviveStrokes);
}
