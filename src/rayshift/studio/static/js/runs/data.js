/** @file Loading the run list, and the curves and sample sheets of the selected runs. */

import { fetchData } from "../api.js";
import { watchResource } from "../resource.js";
import { getState, updateState } from "../state.js";

/** The address parameters that name the first and the second run. */
export const SLOTS = ["run", "compare"];

/** @returns {import("./status.js").RunSummary | undefined} */
export function getRun(state, slot) {
  return state.runList?.find(({ name }) => name === state.runs[slot]);
}

/** Return `{curves, sheets}` of the run in `slot`, or null while it loads. */
export function getDetails(state, slot) {
  const details = state.runDetails[slot];
  return details && details.name === getRun(state, slot)?.name ? details : null;
}

/** Return the last `{name, kimg}` sheet up to the selected kimg, or the first if all are later. */
function getSelectedSheet(state, slot) {
  const sheets = getDetails(state, slot)?.sheets ?? [];
  return sheets.findLast(({ kimg }) => kimg <= (state.runs.kimg ?? Infinity)) ?? sheets[0];
}

/** Return the `{blob, kimg}` sheet to display for the run in `slot`, or null. */
export function getShownSheet(state, slot) {
  const sheet = state.sampleSheets[slot];
  return sheet && sheet.run === getRun(state, slot)?.name ? sheet : null;
}

function updateSlot(field, slot, value) {
  updateState({ [field]: { ...getState()[field], [slot]: value } });
}

function watchSlot(slot) {
  watchResource({
    getRequest(state) {
      const run = state.page === "runs" && getRun(state, slot);
      return run && run.state !== "unreadable" ? { name: run.name, version: run.version } : null;
    },
    getScope: ({ name }) => name,
    load: ({ name }, signal) => fetchData("run", { query: { name }, signal }),
    onLoad: (details, request) => updateSlot("runDetails", slot, { ...details, ...request }),
  });
  watchResource({
    getRequest(state) {
      const sheet = state.page === "runs" && getSelectedSheet(state, slot);
      return sheet ? { run: state.runs[slot], ...sheet } : null;
    },
    getScope: ({ run }) => run,
    load: ({ run, name }, signal) =>
      fetchData("run/sheet", { query: { name: run, sheet: name }, signal }),
    onLoad: (blob, request) => updateSlot("sampleSheets", slot, { ...request, blob }),
  });
}

export function watchRuns() {
  watchResource({
    getRequest: ({ page }) => (page === "runs" ? "runs" : null),
    isPolled: true,
    load: (path, signal) => fetchData(path, { signal }),
    onLoad: (runList) => updateState({ runList }),
  });
  SLOTS.forEach(watchSlot);
}
