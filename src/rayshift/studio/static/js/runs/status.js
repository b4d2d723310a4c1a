/** @file Presentation of a run's state and progress. */

import { createElement } from "../dom.js";
import { formatDuration, formatNumber } from "../numbers.js";

/**
 * @typedef {object} RunSummary
 * @property {string} name
 * @property {keyof typeof STATE_LABELS} state
 * @property {number} kimg Thousands of images trained on.
 * @property {number | null} target_kimg
 * @property {number | null} seconds_remaining
 * @property {string} message Why it diverged, failed or cannot be read.
 * @property {string[]} warnings
 * @property {string | null} model Name of its model in the model list.
 * @property {string} version Changes when its log or sample sheets do.
 */

const STATE_LABELS = {
  running: "Running",
  finished: "Finished",
  stopped: "Stopped",
  diverged: "Diverged",
  failed: "Failed",
  unreadable: "Unreadable",
};

/** @param {RunSummary} run */
export function createStateBadge({ state }) {
  return createElement("span", { className: `badge ${state}` }, STATE_LABELS[state]);
}

/** @param {RunSummary} run */
export function formatProgress({ kimg, target_kimg, seconds_remaining }) {
  const target =
    target_kimg !== null && target_kimg > kimg ? ` of ${formatNumber(target_kimg, 5)}` : "";
  const remaining =
    seconds_remaining === null ? "" : ` · ${formatDuration(seconds_remaining)} left`;
  return `${formatNumber(kimg, 5)}${target} kimg${remaining}`;
}
