/** @file Synchronizes the state with the address, the session history and sessionStorage. */

import { PAGE_TITLES, formatAddress, getDefaultParameters, parseAddress } from "./address.js";
import { storeAddressToken } from "./api.js";
import { getElement } from "./dom.js";
import { restoreTurns } from "./edit/document.js";
import { showError } from "./errors.js";
import { getState, subscribe, updateState } from "./state.js";
import { STORED_FIELDS, loadStoredState, storeState } from "./storage.js";

// Browsers limit the rate of history updates; Safari allows 100 in 30 seconds.
const WRITE_INTERVAL_MS = 350;
// Marks the history entries that this page wrote, as opposed to a typed or pasted address.
const OWN_ENTRY = { isOwnEntry: true };

/** The state that the current history entry stands for. */
let entryState = null;
let writeTimer = null;

function writeEntry() {
  clearTimeout(writeTimer);
  writeTimer = null;
  const address = formatAddress(entryState);
  if (address !== location.hash || !history.state) history.replaceState(OWN_ENTRY, "", address);
}

function synchronizeHistory(state) {
  const { page, edit } = entryState;
  const isOtherPhoto =
    page === "edit" && edit.photo && state.edit.photo && edit.photo !== state.edit.photo;
  if (state.page !== page || isOtherPhoto) {
    writeEntry();
    history.pushState(OWN_ENTRY, "", formatAddress(state));
    scrollTo(0, 0);
  }
  const hasChanged = STORED_FIELDS.some((name) => state[name] !== entryState[name]);
  entryState = state;
  if (!hasChanged) return;
  writeTimer ??= setTimeout(() => {
    writeEntry();
    storeState(getState());
  }, WRITE_INTERVAL_MS);
}

/** @param {ReturnType<typeof parseAddress>} address Null keeps the state as it is. */
function applyAddress(address) {
  if (storeAddressToken()) updateState({ connectionCount: getState().connectionCount + 1 });
  if (address) {
    const { page, parameters, turns, invalidNames } = address;
    updateState({ page, [page]: parameters });
    // An older history entry holds older turns. Back must not discard the edits made since.
    const hasNewerTurns = history.state?.isOwnEntry && getState().documents[parameters.photo];
    if (parameters.photo && !hasNewerTurns) restoreTurns(turns);
    if (invalidNames.length)
      showError({ field: invalidNames[0], message: "the value in the address is invalid" });
  }
  entryState = getState();
  writeEntry();
}

function renderNavigation(state) {
  if (state.isDragging) return;
  document.title = `${PAGE_TITLES[state.page]} · Rayshift studio`;
  for (const page of Object.keys(PAGE_TITLES)) {
    getElement(`${page}-page`).hidden = page !== state.page;
    const link = getElement(`${page}-link`);
    link.href = formatAddress(state, page);
    link.ariaCurrent = page === state.page ? "page" : null;
  }
}

export function initializeNavigation() {
  for (const page of Object.keys(PAGE_TITLES)) {
    updateState({ [page]: getDefaultParameters(page) });
    getElement(`${page}-link`).addEventListener("click", (event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      updateState({ page });
    });
  }
  const storedState = loadStoredState();
  updateState(storedState);
  // After a reload, the stored state can be up to WRITE_INTERVAL_MS newer than the address.
  const isReload = performance.getEntriesByType("navigation")[0].type === "reload";
  const isStoredStateNewer = isReload && storedState && history.state?.isOwnEntry;
  applyAddress(isStoredStateNewer ? null : parseAddress(location.hash));
  addEventListener("popstate", () => applyAddress(parseAddress(location.hash)));
  addEventListener("pagehide", () => storeState(getState()));
  subscribe(synchronizeHistory);
  subscribe(renderNavigation);
}
