/** @file Downloading the edited photo at full size. */

import { getElement, saveBlob, setText } from "../dom.js";
import { formatSentence, showError } from "../errors.js";
import { bindNumberField, renderField } from "../fields.js";
import { getState, subscribe, updateParameters, updateState } from "../state.js";
import { getEditRequest, getPhoto, sendPhotoRequest } from "./photo.js";

const FORMATS_BY_SUFFIX = { jpg: "jpg", jpeg: "jpg", tif: "tif", tiff: "tif", webp: "webp" };
/** The status with which the server refuses an edit that fails its checks. */
const EDIT_REFUSED = 422;

/** Return the selected format. The default is the photo's own, or PNG. */
function getFormat(state) {
  const suffix = getPhoto(state).name.split(".").at(-1).toLowerCase();
  return (
    state.edit.format ??
    (Object.hasOwn(FORMATS_BY_SUFFIX, suffix) ? FORMATS_BY_SUFFIX[suffix] : "png")
  );
}

/** Save the edit as it was at the click, whatever is changed or opened meanwhile. */
async function runDownload({ key, body, fileName }) {
  updateState({ download: { key, body, fileName } });
  try {
    saveBlob((await sendPhotoRequest(key, "/export", { body })).data, fileName);
    updateState({ download: null });
  } catch (error) {
    const isRefused = error.status === EDIT_REFUSED;
    updateState({ download: isRefused ? { key, body, fileName, refusal: error.message } : null });
    if (!isRefused) showError(error, "download");
  }
}

function startDownload() {
  const state = getState();
  const format = getFormat(state);
  const fileName = `${getPhoto(state).name.replace(/\.[^.]*$/, "")}-turned.${format}`;
  const body = { ...getEditRequest(state), format, quality: state.edit.quality };
  return runDownload({ key: state.edit.photo, body, fileName });
}

export function renderDownload(state) {
  const format = getFormat(state);
  getElement("format").value = format;
  getElement("quality-control").hidden = format !== "jpg";
  getElement("alpha-hint").hidden = !(format === "jpg" && getPhoto(state).has_alpha);
  renderField("quality", state.edit.quality);
  const { download } = state;
  const button = getElement("download");
  button.disabled = Boolean(download) || Object.keys(getEditRequest(state).turns).length === 0;
  setText(button, download && !download.refusal ? "Preparing…" : "Download");
}

function renderRefusal({ download }) {
  const dialog = getElement("refusal-dialog");
  if (download?.refusal && !dialog.open) {
    setText(getElement("refusal-message"), formatSentence(download.refusal));
    dialog.showModal();
  }
}

export function initializeDownload() {
  subscribe(renderRefusal);
  getElement("download").addEventListener("click", startDownload);
  getElement("format").addEventListener("change", ({ target }) =>
    updateParameters("edit", { format: target.value }),
  );
  bindNumberField("quality", (quality) => updateParameters("edit", { quality }));
  const dialog = getElement("refusal-dialog");
  const dismissRefusal = () => {
    dialog.close();
    updateState({ download: null });
  };
  dialog.addEventListener("cancel", dismissRefusal);
  getElement("keep-editing").addEventListener("click", dismissRefusal);
  getElement("force-download").addEventListener("click", () => {
    const { download } = getState();
    dialog.close();
    return runDownload({ ...download, body: { ...download.body, force: true } });
  });
}
