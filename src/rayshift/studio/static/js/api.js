/** @file Requests to the server, and detection of a stopped server. */

import { getState, updateState } from "./state.js";

const TOKEN_STORAGE_KEY = "rayshift.token";

/** The server could not be reached. */
export class ConnectionError extends Error {
  message = "the studio was stopped, so this did not complete";
}

/** The server refused a request. */
export class RequestError extends Error {
  /**
   * @param {number} status HTTP status code.
   * @param {{detail: string, field?: string}} body `field` names an invalid request field.
   */
  constructor(status, { detail, field }) {
    super(detail);
    this.status = status;
    this.field = field;
  }
}

/** Move a `#token=...` fragment into storage, so that a copied address does not grant access. */
export function storeAddressToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token === null) return false;
  localStorage.setItem(TOKEN_STORAGE_KEY, token);
  history.replaceState(null, "", location.pathname);
  return true;
}

/**
 * @param {string} path Relative to `/api/`.
 * @param {object} [options]
 * @param {string} [options.method] POST if there is a body, otherwise GET.
 * @param {object} [options.query]
 * @param {object | Blob} [options.body] An object is sent as JSON.
 * @param {AbortSignal} [options.signal]
 * @returns {Promise<{data: any, headers: Headers}>} `data` is parsed JSON or a Blob.
 */
export async function sendRequest(path, { method, query, body, signal } = {}) {
  const headers = { "X-Token": localStorage.getItem(TOKEN_STORAGE_KEY) ?? "" };
  if (body && !(body instanceof Blob)) {
    headers["Content-Type"] = "application/json";
    body = JSON.stringify(body);
  }
  const url = query ? `api/${path}?${new URLSearchParams(query)}` : `api/${path}`;
  method ??= body ? "POST" : "GET";
  let response, data;
  try {
    response = await fetch(url, { method, headers, body, signal });
    const isJson = response.headers.get("Content-Type")?.includes("json");
    data = await (isJson ? response.json() : response.blob());
  } catch (error) {
    if (signal?.aborted) throw error;
    updateState({ isOnline: false });
    throw new ConnectionError();
  }
  const { isOnline, connectionCount } = getState();
  if (!isOnline) updateState({ isOnline: true, connectionCount: connectionCount + 1 });
  if (response.ok) return { data, headers: response.headers };
  const detail = `the studio failed with status ${response.status}; its terminal shows the cause`;
  throw new RequestError(response.status, data.detail ? data : { detail });
}

/** Like `sendRequest`, but resolves to the data alone. */
export async function fetchData(path, options) {
  return (await sendRequest(path, options)).data;
}
