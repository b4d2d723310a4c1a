/** @file Opening and closing a photo, and requests that concern it. */

import { fetchData, sendRequest } from "../api.js";
import { getElement } from "../dom.js";
import { showError } from "../errors.js";
import { watchResource } from "../resource.js";
import { getState, updateParameters, updateState } from "../state.js";
import { getDocument, updateDocument } from "./document.js";

const MAX_UPLOAD_BYTES = 50_000_000;
const KEY_BYTE_COUNT = 16;
const NOT_FOUND = 404;
/** The address parameters that do not carry over from one photo to the next. */
const NO_PHOTO = { photo: null, face: null, fit: "on", format: null };

/** The files opened since this page loaded, by key, to upload again if the server loses them. */
const files = new Map();

/** Return the open photo's `{description}` or `{error, isMissing}`, or null while it loads. */
export function getPhotoReply({ photo, edit }) {
  return photo?.request.key === edit.photo && photo.request.model === edit.model ? photo : null;
}

export function getPhoto(state) {
  return getPhotoReply(state)?.description ?? null;
}

/** Return the index of the face that the controls change: the selected one, or the largest. */
export function getActiveFaceIndex(state) {
  const { faces } = getPhoto(state);
  if (state.edit.face !== null && state.edit.face < faces.length) return state.edit.face;
  const widths = faces.map(({ box: [left, , right] }) => right - left);
  return widths.indexOf(Math.max(...widths));
}

/** Return the body of a preview or export request. Turns of faces that do not exist are left out. */
export function getEditRequest(state) {
  const { strokes } = getDocument(state).committed; // a stroke takes effect when it ends
  const faceCount = getPhoto(state).faces.length;
  const turns = Object.entries(getDocument(state).current.turns).filter(
    ([index]) => index < faceCount,
  );
  return {
    model: state.edit.model,
    turns: Object.fromEntries(turns),
    strokes,
    fit: state.edit.fit === "on",
  };
}

function uploadFile(key, signal) {
  const file = files.get(key);
  const query = { name: file.name, model: getState().edit.model };
  return sendRequest(`photos/${key}`, { method: "PUT", query, body: file, signal });
}

/**
 * Like `sendRequest`, but uploads the photo again if the server has restarted or evicted it.
 * @param {string} key
 * @param {string} subpath Empty, or such as `/preview`.
 */
export async function sendPhotoRequest(key, subpath, options) {
  try {
    return await sendRequest(`photos/${key}${subpath}`, options);
  } catch (error) {
    if (error.status !== NOT_FOUND || !files.has(key)) throw error;
    await uploadFile(key, options.signal);
    return sendRequest(`photos/${key}${subpath}`, options);
  }
}

function createKey() {
  const bytes = crypto.getRandomValues(new Uint8Array(KEY_BYTE_COUNT));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** Start uploading `file`. It supersedes an upload in progress. */
function openFile(file) {
  if (!file) return;
  if (file.size > MAX_UPLOAD_BYTES) {
    const sizes = `${MAX_UPLOAD_BYTES / 1e6} MB, got ${(file.size / 1e6).toFixed(1)} MB`;
    showError({ message: `${file.name}: a photo must be at most ${sizes}` });
    return;
  }
  const key = createKey();
  files.set(key, file);
  updateState({ upload: { key, name: file.name }, error: null });
}

/** The sample needs a download first. It counts as an upload from the click, so a later file wins. */
function openSamplePhoto() {
  updateState({ upload: { key: createKey(), name: "astronaut.png", isSample: true } });
}

async function runUpload({ key, name, isSample }, signal) {
  if (isSample) files.set(key, new File([await fetchData("sample-photo", { signal })], name));
  await uploadFile(key, signal);
}

function showUploadedPhoto(_, { key }) {
  const state = getState();
  const { name, size } = files.get(key);
  // If the server lost the open photo and the same file is opened again, its edits continue.
  const previous = getDocument(state);
  const isSameFile = !previous.file || (previous.file.name === name && previous.file.size === size);
  const continues = getPhotoReply(state)?.isMissing && isSameFile;
  updateState({ upload: null, tool: "turn", comparePercent: 0, isZoomed: false });
  const replacesPhoto = state.edit.photo && !continues;
  updateParameters("edit", { ...(replacesPhoto ? NO_PHOTO : {}), photo: key });
  updateDocument({ ...(continues ? previous : {}), file: { name, size } });
}

function closePhoto() {
  const { edit, documents } = getState();
  files.delete(edit.photo);
  updateState({
    documents: Object.fromEntries(Object.entries(documents).filter(([key]) => key !== edit.photo)),
  });
  updateParameters("edit", NO_PHOTO);
  return sendRequest(`photos/${edit.photo}`, { method: "DELETE" });
}

function bindFileInputs() {
  const input = getElement("photo-file");
  input.addEventListener("change", () => {
    openFile(input.files[0]);
    input.value = ""; // otherwise, choosing the same file again fires no event
  });
  for (const id of ["drop-box", "open-photo"])
    getElement(id).addEventListener("click", () => input.click());
  getElement("open-sample").addEventListener("click", openSamplePhoto);
  getElement("close-photo").addEventListener("click", closePhoto);
  // On every page, because the browser would otherwise leave the studio to show the file.
  const openTransfer = (event, { files: [file] }) => {
    if (!file) return;
    event.preventDefault();
    updateState({ page: "edit" });
    openFile(file);
  };
  addEventListener("dragover", (event) => event.preventDefault());
  addEventListener("drop", (event) => openTransfer(event, event.dataTransfer));
  addEventListener("paste", (event) => openTransfer(event, event.clipboardData));
}

export function initializePhoto() {
  bindFileInputs();
  watchResource({
    getRequest: ({ upload, edit }) => (edit.model === null ? null : upload),
    load: runUpload,
    onLoad: showUploadedPhoto,
    onError(error) {
      updateState({ upload: null });
      showError(error);
    },
  });
  watchResource({
    getRequest: ({ page, edit }) =>
      page === "edit" && edit.photo && edit.model ? { key: edit.photo, model: edit.model } : null,
    load: ({ key, model }, signal) => sendPhotoRequest(key, "", { query: { model }, signal }),
    onLoad: ({ data }, request) => updateState({ photo: { request, description: data } }),
    onError: ({ message, status }, request) =>
      updateState({ photo: { request, error: message, isMissing: status === NOT_FOUND } }),
  });
}
