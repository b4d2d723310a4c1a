/** @file Rendering an orbit video as a server job, with progress and cancellation. */

import { fetchData } from "../api.js";
import { getElement, saveBlob, setText } from "../dom.js";
import { showError } from "../errors.js";
import { sleep } from "../resource.js";
import { getState, subscribePage, updateState } from "../state.js";
import { formatFileStem, getDescription, getView } from "./model.js";

const PROGRESS_INTERVAL_MS = 200;

/** Render and save the video of the view at the time of the call, whatever is selected later. */
async function saveVideo() {
  const view = getView(getState());
  const fileName = `${formatFileStem(view)}-orbit.mp4`;
  const controller = new AbortController();
  const { signal } = controller;
  updateState({ video: { fileName, progress: 0, controller } });
  let path = null;
  try {
    // Not abortable: the reply holds the ID that is needed to cancel the job.
    path = `videos/${await fetchData("videos", { body: view })}`;
    let job;
    do {
      await sleep(PROGRESS_INTERVAL_MS);
      job = await fetchData(path, { signal });
      signal.throwIfAborted();
      updateState({ video: { fileName, progress: job.progress, controller } });
    } while (job.state === "running");
    saveBlob(await fetchData(`${path}/file`, { signal }), fileName);
  } catch (error) {
    if (!signal.aborted) showError(error, "save-video");
  }
  if (!signal.aborted) updateState({ video: null });
  if (path && getState().isOnline) await fetchData(path, { method: "DELETE" });
}

function cancelVideo() {
  getState().video.controller.abort();
  updateState({ video: null });
}

function renderVideo(state) {
  const { video } = state;
  getElement("save-video").disabled = Boolean(video) || !getDescription(state)?.needs_camera;
  getElement("video-activity").hidden = !video;
  if (!video) return;
  setText(getElement("video-status"), `Rendering ${video.fileName}`);
  getElement("video-progress").value = video.progress;
}

export function initializeVideo() {
  getElement("save-video").addEventListener("click", saveVideo);
  getElement("cancel-video").addEventListener("click", cancelVideo);
  subscribePage("explore", renderVideo);
}
