/** @file Shows one error in an overlay beside the control that it concerns. Nothing else moves. */

import { getElement, setText } from "./dom.js";
import { clamp } from "./numbers.js";
import { getState, subscribe, updateState } from "./state.js";

const MARGIN_PX = 8;

/** Return the text that labels `control` on the page. */
export function getFieldLabel(control) {
  return control.labels[0].textContent.trim();
}

/** Turn a server message, which is a lowercase clause, into a sentence. File names keep their case. */
export function formatSentence(message) {
  const sentence = /^[a-z]+ /.test(message) ? message[0].toUpperCase() + message.slice(1) : message;
  return /[.?]$/.test(sentence) ? sentence : `${sentence}.`;
}

/**
 * @param {{message: string, field?: string}} error If `field` matches the `data-field` of a control
 *   on this page, the message gets that control's label and is shown beside it.
 * @param {string} [anchorId] Otherwise, the element to show it beside. The default is the top of
 *   the page.
 */
export function showError({ message, field }, anchorId) {
  const page = getElement(`${getState().page}-page`);
  const control = field && page.querySelector(`[data-field="${CSS.escape(field)}"]`);
  const text = field ? `${control ? getFieldLabel(control) : field}: ${message}` : message;
  updateState({ error: { message: formatSentence(text), anchorId: control?.id ?? anchorId } });
}

export function clearError() {
  if (getState().error) updateState({ error: null });
}

function renderError({ error, isOnline }) {
  getElement("offline").hidden = isOnline;
  const overlay = getElement("error");
  overlay.hidden = !error;
  setText(overlay, error?.message ?? "");
  if (!error) return;
  const control = getElement(error.anchorId);
  const anchor = (
    control?.checkVisibility() ? control : getElement("header")
  ).getBoundingClientRect();
  const { width, height } = overlay.getBoundingClientRect();
  const { clientWidth, clientHeight } = document.documentElement;
  const fitsBelow = anchor.bottom + height + 2 * MARGIN_PX <= clientHeight;
  const top = fitsBelow ? anchor.bottom + MARGIN_PX : anchor.top - height - MARGIN_PX;
  const left = anchor.left + (anchor.width - width) / 2;
  overlay.style.top = `${clamp(top, [MARGIN_PX, clientHeight - height - MARGIN_PX])}px`;
  overlay.style.left = `${clamp(left, [MARGIN_PX, clientWidth - width - MARGIN_PX])}px`;
}

export function initializeErrors() {
  subscribe(renderError);
  for (const type of ["pointerdown", "keydown", "popstate"])
    addEventListener(type, clearError, true);
  for (const type of ["scroll", "resize"])
    addEventListener(type, () => renderError(getState()), true);
  addEventListener("unhandledrejection", ({ reason }) => showError(reason));
}
