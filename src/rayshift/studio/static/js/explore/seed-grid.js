/** @file A grid of consecutive seeds to pick from. */

import { fetchData } from "../api.js";
import { createElement, getElement, renderImage, setText } from "../dom.js";
import { MAX_SEED, clamp } from "../numbers.js";
import { watchResource } from "../resource.js";
import { getState, isEqual, subscribePage, updateParameters, updateState } from "../state.js";
import { getDescription } from "./model.js";

const GRID_SIZE = 12;

/** The seed that the grid last followed. Paging does not change it. */
let followedSeed = null;

function showSeeds(firstSeed) {
  updateState({ firstGridSeed: clamp(firstSeed, [0, MAX_SEED + 1 - GRID_SIZE]) });
}

/** Return everything but the seed that determines a thumbnail, or null while the model loads. */
function getGrid(state) {
  const description = getDescription(state);
  if (!description) return null;
  const { model, truncation } = state.explore;
  const view = {
    model,
    truncation,
    pitch: description.default_pitch,
    yaw: description.is_360 ? 45 : 0,
  };
  return { view, firstSeed: state.firstGridSeed, version: state.model.request.version };
}

/** Request one thumbnail at a time, so that the main frame never waits for more than one. */
function getThumbnailRequest(state) {
  const grid = state.page === "explore" && !state.isDragging && getGrid(state);
  if (!grid) return null;
  const index = isEqual(state.thumbnails?.grid, grid) ? state.thumbnails.loadedCount : 0;
  return index < GRID_SIZE ? { grid, index } : null;
}

function storeThumbnail(blob, { grid, index }) {
  // After a change of truncation, the previous thumbnails stay until each is replaced.
  const blobs = [...getThumbnails(getState())];
  blobs[index] = blob;
  updateState({ thumbnails: { grid, blobs, loadedCount: index + 1 } });
}

function getThumbnails({ thumbnails, explore, firstGridSeed }) {
  const isCurrent =
    thumbnails?.grid.view.model === explore.model && thumbnails.grid.firstSeed === firstGridSeed;
  return isCurrent ? thumbnails.blobs : [];
}

function renderGrid(state) {
  const { seed } = state.explore;
  if (seed !== followedSeed) {
    followedSeed = seed;
    showSeeds(seed - (seed % GRID_SIZE));
  }
  const blobs = getThumbnails(state);
  for (const [index, button] of [...getElement("seed-grid").children].entries()) {
    const buttonSeed = state.firstGridSeed + index;
    button.ariaLabel = `Seed ${buttonSeed}`;
    button.ariaPressed = buttonSeed === seed;
    renderImage(button.firstChild, blobs[index]);
    setText(button.lastChild, String(buttonSeed));
  }
  getElement("previous-seeds").disabled = state.firstGridSeed === 0;
}

function createSeedButton(index) {
  const onclick = () => updateParameters("explore", { seed: getState().firstGridSeed + index });
  return createElement(
    "button",
    { onclick },
    createElement("img", { alt: "", hidden: true }),
    createElement("span"),
  );
}

export function initializeSeedGrid() {
  getElement("seed-grid").append(
    ...Array.from({ length: GRID_SIZE }, (_, index) => createSeedButton(index)),
  );
  getElement("previous-seeds").addEventListener("click", () =>
    showSeeds(getState().firstGridSeed - GRID_SIZE),
  );
  getElement("next-seeds").addEventListener("click", () =>
    showSeeds(getState().firstGridSeed + GRID_SIZE),
  );
  watchResource({
    getRequest: getThumbnailRequest,
    load: ({ grid, index }, signal) =>
      fetchData("render", {
        body: { ...grid.view, seed: grid.firstSeed + index, quality: "thumbnail" },
        signal,
      }),
    onLoad: storeThumbnail,
  });
  subscribePage("explore", renderGrid);
}
