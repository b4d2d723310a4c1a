/** @file The page's single state. Views render it; event handlers and resources update it. */

/**
 * @typedef {object} Turn A change of one face's angles, in degrees.
 * @property {number} yaw
 * @property {number} pitch
 * @property {number} roll
 * @property {"keep" | "camera" | "head" | [number, number]} gaze A mode, or (yaw, pitch).
 *
 * @typedef {object} Stroke One brush stroke of the keep mask.
 * @property {number} radius Fraction of the photo's longer side.
 * @property {boolean} erases
 * @property {[number, number][]} points (x, y) as fractions of the photo's width and height.
 *
 * @typedef {object} Revision Everything that undo restores.
 * @property {Record<number, Turn>} turns By face index. A face without an entry is unchanged.
 * @property {Stroke[]} strokes
 *
 * @typedef {object} EditDocument The edits of one photo.
 * @property {Revision} current Includes a gesture that is still in progress.
 * @property {Revision} committed `current` at the end of the last gesture.
 * @property {Revision[]} undoStack
 * @property {Revision[]} redoStack
 * @property {{name: string, size: number}} [file] Identifies the file if it is opened again.
 */

const initialState = {
  // Stored in the address. address.js defines the parameters of each page.
  page: "explore",
  explore: {},
  edit: {},
  runs: {},
  /** @type {Record<string, EditDocument>} By photo key. Stored in sessionStorage. */
  documents: {},

  // Server replies. Each holds the request that it answers, so a view can tell if it is current.
  models: null,
  model: null,
  frame: null,
  thumbnails: null,
  photo: null,
  reliableRange: null,
  original: null,
  preview: null,
  fit: null,
  runList: null,
  runDetails: {},
  sampleSheets: {},

  // Operations in progress.
  upload: null,
  video: null,
  download: null,
  /** Incremented when a fit ends, which reloads the preview. */
  fitCount: 0,

  // Interface.
  isDragging: false,
  firstGridSeed: 0,
  tool: "turn",
  brushSize: 4,
  comparePercent: 0,
  isZoomed: false,
  error: null,
  isOnline: true,
  /** Incremented when the server returns, which reloads every resource. */
  connectionCount: 0,
  /** Incremented on a timer, which reloads the polled resources. */
  pollCount: 0,
};

/** @typedef {typeof initialState} State */

let state = initialState;
let isNotificationQueued = false;
const listeners = [];

/** @returns {State} */
export function getState() {
  return state;
}

/**
 * Replace top-level fields. Listeners run once, in a microtask, after a batch of updates.
 * @param {Partial<State>} changes
 */
export function updateState(changes) {
  state = { ...state, ...changes };
  if (isNotificationQueued) return;
  isNotificationQueued = true;
  queueMicrotask(() => {
    isNotificationQueued = false;
    for (const listener of listeners) listener(state);
  });
}

/**
 * Replace some of a page's address parameters.
 * @param {"explore" | "edit" | "runs"} page
 * @param {object} changes
 */
export function updateParameters(page, changes) {
  updateState({ [page]: { ...state[page], ...changes } });
}

/**
 * @param {(state: State) => void} listener Called after every batch of updates.
 */
export function subscribe(listener) {
  listeners.push(listener);
}

/**
 * @param {"explore" | "edit" | "runs"} page
 * @param {(state: State) => void} render Called after every batch of updates while `page` shows.
 */
export function subscribePage(page, render) {
  subscribe((current) => {
    if (current.page === page) render(current);
  });
}

/** Compare two JSON values whose keys are in the same order. */
export function isEqual(first, second) {
  return JSON.stringify(first) === JSON.stringify(second);
}
