/** @file Keeps server data in step with the state, and drops replies that are out of date. */

import { ConnectionError } from "./api.js";
import { showError } from "./errors.js";
import { getState, subscribe, updateState } from "./state.js";

const POLL_INTERVAL_MS = 2000;

/**
 * Load data whenever the request that the state implies changes.
 *
 * At most one request is in flight. If the scope changes meanwhile, it is aborted and its reply is
 * dropped. If only other fields change (the camera, during a drag), its reply is delivered and the
 * newest request follows, so replies always arrive in order.
 *
 * @template Request, Result
 * @param {object} resource
 * @param {(state: import("./state.js").State) => Request | null} resource.getRequest
 *   A JSON value, or null if nothing is needed.
 * @param {(request: Request) => unknown} [resource.getScope] The whole request by default.
 * @param {boolean} [resource.isPolled] Whether to reload every POLL_INTERVAL_MS.
 * @param {(request: Request, signal: AbortSignal) => Promise<Result>} resource.load
 * @param {(result: Result, request: Request) => void} resource.onLoad
 * @param {(error: Error, request: Request) => void} [resource.onError] Not called for a
 *   ConnectionError: the request is repeated when the server returns.
 */
export function watchResource({
  getRequest,
  getScope = (request) => request,
  isPolled = false,
  load,
  onLoad,
  onError = (error) => showError(error),
}) {
  let pending = null;
  let lastKey = null;

  function getScopeKey(request) {
    return request && JSON.stringify(getScope(request));
  }

  async function runRequest(request) {
    const operation = { controller: new AbortController(), scopeKey: getScopeKey(request) };
    pending = operation;
    let deliver;
    try {
      const result = await load(request, operation.controller.signal);
      deliver = () => onLoad(result, request);
    } catch (error) {
      deliver = () => error instanceof ConnectionError || onError(error, request);
    }
    if (pending !== operation) return;
    pending = null;
    deliver();
    synchronize(getState());
  }

  function synchronize(state) {
    const request = getRequest(state);
    if (pending && pending.scopeKey !== getScopeKey(request)) {
      pending.controller.abort();
      pending = lastKey = null;
    }
    if (pending) return;
    const key =
      request && JSON.stringify([request, state.connectionCount, isPolled && state.pollCount]);
    if (key === lastKey) return;
    lastKey = key;
    if (request) runRequest(request);
  }

  subscribe(synchronize);
}

/** Reload the polled resources on a timer while the tab is visible, and when it regains focus. */
export function startPolling() {
  const poll = () => document.hidden || updateState({ pollCount: getState().pollCount + 1 });
  setInterval(poll, POLL_INTERVAL_MS);
  document.addEventListener("visibilitychange", poll);
  addEventListener("focus", poll);
}

/** @param {number} milliseconds */
export function sleep(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}
