/** @file Runs before the studio's scripts in every document of the browser tests. */

window.testHooks = (() => {
  const nativeFetch = window.fetch;
  const createObjectURL = URL.createObjectURL;
  const blobsByUrl = new Map();
  let heldPattern = null;

  const hooks = {
    scriptErrors: [],
    heldReplies: [],
    /** "METHOD URL BODY" of every request. */
    requests: [],

    holdReplies(pattern) {
      heldPattern = new RegExp(pattern);
    },

    async releaseReplies() {
      heldPattern = null;
      for (const release of hooks.heldReplies.splice(0)) release();
      await new Promise((resolve) => setTimeout(resolve)); // the page handles them in microtasks
    },

    isSettled(containerSelector, imageSelector) {
      const image = document.querySelector(imageSelector);
      const isBusy = document.querySelector(containerSelector).ariaBusy !== "false";
      return !isBusy && image.checkVisibility() && image.complete && image.naturalWidth > 0;
    },

    isInView(element) {
      const { left, top, right, bottom } = element.getBoundingClientRect();
      const isInside = left >= 0 && top >= 0 && right <= innerWidth && bottom <= innerHeight;
      const isOverlay = getComputedStyle(element).pointerEvents === "none";
      const isOnTop =
        isOverlay ||
        element.contains(document.elementFromPoint((left + right) / 2, (top + bottom) / 2));
      return element.checkVisibility() && isInside && isOnTop;
    },

    async readImage(selector) {
      return (await blobsByUrl.get(document.querySelector(selector).src).bytes()).toHex();
    },

    /** The page stores its state when it is hidden, so this listener must be added after its own. */
    clearStorageOnExit() {
      addEventListener("pagehide", () => {
        sessionStorage.clear();
        localStorage.clear();
      });
    },
  };

  window.fetch = async (url, options = {}) => {
    const description = `${options.method} ${url} ${typeof options.body === "string" ? options.body : ""}`;
    hooks.requests.push(description);
    if (!heldPattern?.test(description)) return nativeFetch(url, options);
    // The abort signal is withheld, so that the page really receives an out-of-date reply.
    const response = await nativeFetch(url, { ...options, signal: undefined });
    const blob = await response.blob();
    const text = await blob.text();
    if (heldPattern) await new Promise((resolve) => hooks.heldReplies.push(resolve));
    const { ok, status, headers } = response;
    return { ok, status, headers, blob: async () => blob, json: async () => JSON.parse(text) };
  };

  URL.createObjectURL = (blob) => {
    const url = createObjectURL(blob);
    blobsByUrl.set(url, blob);
    return url;
  };

  addEventListener("error", ({ message }) => hooks.scriptErrors.push(message));
  addEventListener("unhandledrejection", ({ reason }) => hooks.scriptErrors.push(reason.stack));
  addEventListener("securitypolicyviolation", (event) =>
    hooks.scriptErrors.push(event.violatedDirective),
  );
  return hooks;
})();
