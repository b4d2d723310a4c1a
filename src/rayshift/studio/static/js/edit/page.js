/** @file The Edit page: its status line, undo, and the composition of its parts. */

import { getElement, renderOptions, setText } from "../dom.js";
import { formatSentence } from "../errors.js";
import { getModelOptions, selectDefaultModel } from "../models.js";
import { getState, subscribePage, updateParameters } from "../state.js";
import { clearAngles, getUnreliableAxes, initializeAngles, renderAngles } from "./angles.js";
import { initializeBrush, renderBrush } from "./brush.js";
import { getDocument, redoRevision, undoRevision } from "./document.js";
import { initializeDownload, renderDownload } from "./download.js";
import { renderHeads } from "./heads.js";
import { getActiveFaceIndex, getPhoto, getPhotoReply, initializePhoto } from "./photo.js";
import { getRunningFit, getShownPreview, initializePreview } from "./preview.js";
import { initializeStage, renderStage } from "./stage.js";

function isFitCancelled(state) {
  return state.edit.fit === "off" && Boolean(getShownPreview(state)?.lacksFit);
}

function getStatus(state) {
  const reply = getPhotoReply(state);
  if (state.upload) return `Looking for faces in ${state.upload.name}…`;
  if (!state.edit.photo) return "Photos are held in memory only.";
  if (!reply) return "Opening the photo…";
  if (reply.isMissing) {
    const name = getDocument(state).file?.name ?? "it";
    return `The studio no longer holds this photo. Open ${name} again to continue with your edits.`;
  }
  if (reply.error) return formatSentence(reply.error);
  if (getRunningFit(state)) return "Refining the turn…";
  if (state.tool !== "turn") return "Paint over what must stay still.";
  if (getUnreliableAxes(state).length) return "This turn is beyond the reliable range.";
  const hint = isFitCancelled(state) ? "Not refined by the model." : "Drag a head to turn it.";
  const isGroup = reply.description.faces.length > 1;
  return isGroup ? `Face ${getActiveFaceIndex(state)} is active. ${hint}` : hint;
}

function renderStatus(state) {
  const fit = !state.upload && getRunningFit(state);
  const progress = getElement("edit-progress");
  setText(getElement("edit-status"), getStatus(state));
  progress.hidden = !(fit || state.upload);
  if (fit) progress.value = fit.progress;
  else progress.removeAttribute("value");
  getElement("cancel-fit").hidden = !fit;
  getElement("resume-fit").hidden = Boolean(state.upload) || !isFitCancelled(state);
}

function renderPage(state) {
  selectDefaultModel("edit", (model) => model.can_edit);
  const models = state.models?.filter((model) => model.can_edit) ?? [];
  renderOptions(
    getElement("edit-model"),
    getModelOptions(models, state.edit.model),
    state.edit.model ?? "",
  );
  renderStatus(state);
  const photo = getPhoto(state);
  const isOpening = state.edit.photo && !getPhotoReply(state);
  getElement("invitation").hidden = Boolean(photo || isOpening);
  getElement("canvas").hidden = !photo;
  getElement("close-photo").disabled = !state.edit.photo;
  for (const fieldset of getElement("edit-page").querySelectorAll(".needs-photo"))
    fieldset.disabled = !photo;
  setText(
    getElement("photo-name"),
    photo ? `${photo.name} · ${photo.width} × ${photo.height}` : "",
  );
  if (!photo) {
    clearAngles();
    return;
  }
  const { undoStack, redoStack } = getDocument(state);
  getElement("undo").disabled = undoStack.length === 0;
  getElement("redo").disabled = redoStack.length === 0;
  for (const render of [renderStage, renderHeads, renderAngles, renderBrush, renderDownload])
    render(state);
}

function handleUndoShortcut(event) {
  const state = getState();
  const isShortcut = (event.ctrlKey || event.metaKey) && event.key.toLowerCase() === "z";
  if (!isShortcut || state.page !== "edit" || !getPhoto(state) || state.isDragging) return;
  event.preventDefault();
  (event.shiftKey ? redoRevision : undoRevision)();
}

export function initializeEditPage() {
  initializePhoto();
  initializePreview();
  initializeStage();
  initializeAngles();
  initializeBrush();
  initializeDownload();
  getElement("edit-model").addEventListener("change", ({ target }) =>
    updateParameters("edit", { model: target.value }),
  );
  getElement("undo").addEventListener("click", undoRevision);
  getElement("redo").addEventListener("click", redoRevision);
  addEventListener("keydown", handleUndoShortcut);
  subscribePage("edit", renderPage);
}
