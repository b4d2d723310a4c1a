/** @file DOM helpers. Text is only ever inserted as text nodes, never parsed as HTML. */

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const DOWNLOAD_URL_LIFETIME_MS = 60_000;
const renderedKeys = new WeakMap();
const shownBlobs = new WeakMap();

/** @param {string} id */
export function getElement(id) {
  return document.getElementById(id);
}

/**
 * @param {string} tag
 * @param {object} [properties] Assigned to the element.
 * @param {...(Node | string)} children
 */
export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/**
 * @param {string} tag
 * @param {object} attributes
 * @param {...(Node | string)} children
 */
export function createSvgElement(tag, attributes, ...children) {
  const element = document.createElementNS(SVG_NAMESPACE, tag);
  setAttributes(element, attributes);
  element.append(...children);
  return element;
}

export function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
}

/** Set CSS custom properties, given without their leading dashes. */
export function setStyleVariables(element, variables) {
  for (const [name, value] of Object.entries(variables))
    element.style.setProperty(`--${name}`, value);
}

/** Set text only if it differs, so that a live region is not announced again. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/**
 * Rebuild an element's children only if `key` changed, which preserves focus and open menus.
 * @param {Element} element
 * @param {unknown} key A JSON value that determines the children.
 * @param {() => (Node | string)[]} createChildren
 */
export function renderChildren(element, key, createChildren) {
  const serializedKey = JSON.stringify(key);
  if (renderedKeys.get(element) === serializedKey) return;
  renderedKeys.set(element, serializedKey);
  element.replaceChildren(...createChildren());
}

/**
 * @param {HTMLSelectElement} select
 * @param {{value: string, label: string}[]} options
 * @param {string} value The selected value.
 */
export function renderOptions(select, options, value) {
  renderChildren(select, options, () =>
    options.map((option) => new Option(option.label, option.value)),
  );
  if (select.value !== value) select.value = value;
}

/**
 * @param {HTMLImageElement} image
 * @param {Blob | null | undefined} blob Without one, the image is hidden.
 */
export function renderImage(image, blob) {
  image.hidden = !blob;
  if (!blob || shownBlobs.get(image) === blob) return;
  shownBlobs.set(image, blob);
  const previousUrl = image.src;
  image.src = URL.createObjectURL(blob);
  URL.revokeObjectURL(previousUrl);
}

/** Offer `blob` as a download. */
export function saveBlob(blob, fileName) {
  const href = URL.createObjectURL(blob);
  createElement("a", { href, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_URL_LIFETIME_MS);
}
