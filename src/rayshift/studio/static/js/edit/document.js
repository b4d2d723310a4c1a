/** @file The turns and brush strokes of the open photo, with undo and redo. */

import { getState, isEqual, updateState } from "../state.js";

const MAX_UNDO_STEPS = 50;
const MAX_DOCUMENTS = 12;
const EMPTY_REVISION = { turns: {}, strokes: [] };
const EMPTY_DOCUMENT = {
  current: EMPTY_REVISION,
  committed: EMPTY_REVISION,
  undoStack: [],
  redoStack: [],
};

/** @type {import("../state.js").Turn} */
export const NO_TURN = { yaw: 0, pitch: 0, roll: 0, gaze: "keep" };

/** @returns {import("../state.js").EditDocument} */
export function getDocument(state) {
  return state.documents[state.edit.photo] ?? EMPTY_DOCUMENT;
}

/** @returns {import("../state.js").Turn} */
export function getTurn(state, faceIndex) {
  return getDocument(state).current.turns[faceIndex] ?? NO_TURN;
}

/** @param {Partial<import("../state.js").EditDocument>} changes */
export function updateDocument(changes) {
  const state = getState();
  const others = Object.entries(state.documents).filter(([key]) => key !== state.edit.photo);
  const updated = [state.edit.photo, { ...getDocument(state), ...changes }];
  updateState({ documents: Object.fromEntries([...others, updated].slice(-MAX_DOCUMENTS)) });
}

/**
 * Change the edit. All changes up to the next `commitRevision` form one undo step.
 * @param {Partial<import("../state.js").Revision>} changes
 */
export function updateRevision(changes) {
  updateDocument({ current: { ...getDocument(getState()).current, ...changes } });
}

/** @param {Partial<import("../state.js").Turn>} changes */
export function updateTurn(faceIndex, changes) {
  const turn = { ...getTurn(getState(), faceIndex), ...changes };
  const turns = { ...getDocument(getState()).current.turns, [faceIndex]: turn };
  if (isEqual(turn, NO_TURN)) delete turns[faceIndex];
  updateRevision({ turns });
}

export function commitRevision() {
  const { current, committed, undoStack } = getDocument(getState());
  if (isEqual(current, committed)) return;
  updateDocument({
    committed: current,
    undoStack: [...undoStack, committed].slice(-MAX_UNDO_STEPS),
    redoStack: [],
  });
}

/** Replace all turns by those of an address, as one undo step. */
export function restoreTurns(turns) {
  updateRevision({ turns });
  commitRevision();
}

function moveRevision(sourceStack, targetStack) {
  commitRevision();
  const edits = getDocument(getState());
  const revision = edits[sourceStack].at(-1);
  if (!revision) return;
  updateDocument({
    current: revision,
    committed: revision,
    [sourceStack]: edits[sourceStack].slice(0, -1),
    [targetStack]: [...edits[targetStack], edits.committed],
  });
}

export function undoRevision() {
  moveRevision("undoStack", "redoStack");
}

export function redoRevision() {
  moveRevision("redoStack", "undoStack");
}
