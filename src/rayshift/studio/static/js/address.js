/** @file The address format: `#/PAGE?NAME=VALUE&...`. A fragment is never sent to the server. */

import { MAX_SEED } from "./numbers.js";

export const PAGE_TITLES = { explore: "Explore", edit: "Edit", runs: "Runs" };
export const GAZE_MODES = ["keep", "camera", "head"];

// Each parser returns undefined for invalid text.
const parseText = (text) => text;
const createChoiceParser = (choices) => (text) => (choices.includes(text) ? text : undefined);
const createNumberParser = (minimum, maximum) => (text) => {
  const value = text.trim() === "" ? NaN : Number(text);
  return value >= minimum && value <= maximum ? value : undefined;
};
const createIntegerParser = (minimum, maximum) => (text) =>
  /^\d+$/.test(text) ? createNumberParser(minimum, maximum)(text) : undefined;
const parseAngle = createNumberParser(-90, 90);

/** For each page and parameter: [default value, parser]. A null value depends on server data. */
const PARAMETERS = {
  explore: {
    model: [null, parseText],
    seed: [0, createIntegerParser(0, MAX_SEED)],
    mix: [null, createIntegerParser(0, MAX_SEED)],
    truncation: [0.7, createNumberParser(0, 2)],
    yaw: [0, createNumberParser(-180, 180)],
    pitch: [null, parseAngle],
    layer: ["rgb", createChoiceParser(["rgb", "depth"])],
  },
  edit: {
    photo: [null, (text) => (/^[0-9a-f]{32}$/.test(text) ? text : undefined)],
    model: [null, parseText],
    face: [null, createIntegerParser(0, Infinity)],
    fit: ["on", createChoiceParser(["on", "off"])],
    format: [null, createChoiceParser(["png", "jpg", "tif", "webp"])],
    quality: [null, createIntegerParser(1, 100)],
  },
  runs: {
    run: [null, parseText],
    compare: [null, parseText],
    kimg: [null, createNumberParser(0, Infinity)],
  },
};

export function getDefaultParameters(page) {
  return Object.fromEntries(
    Object.entries(PARAMETERS[page]).map(([name, [value]]) => [name, value]),
  );
}

/** Parse `YAW,PITCH,ROLL,GAZE`, where GAZE is a mode or `YAW,PITCH`. */
function parseTurn(text) {
  const parts = text.split(",");
  const [yaw, pitch, roll, ...gazeAngles] = parts.map(parseAngle);
  const hasMode = parts.length === 4 && GAZE_MODES.includes(parts[3]);
  const hasAngles = gazeAngles.length === 2 && !gazeAngles.includes(undefined);
  if ([yaw, pitch, roll].includes(undefined) || !(hasMode || hasAngles)) return undefined;
  return { yaw, pitch, roll, gaze: hasMode ? parts[3] : gazeAngles };
}

/**
 * @param {string} hash `location.hash`.
 * @returns {{page: string, parameters: object, turns: object, invalidNames: string[]} | null}
 *   Null if it names no page. An invalid parameter keeps its default.
 */
export function parseAddress(hash) {
  const [, page, query] = hash.match(/^#\/(\w+)\??(.*)$/) ?? [];
  if (!Object.hasOwn(PARAMETERS, page)) return null;
  const address = { page, parameters: getDefaultParameters(page), turns: {}, invalidNames: [] };
  for (const [name, text] of new URLSearchParams(query)) {
    const faceIndex = name.match(/^turn(\d+)$/)?.[1];
    if (!faceIndex && !Object.hasOwn(PARAMETERS[page], name)) continue;
    const value = faceIndex ? parseTurn(text) : PARAMETERS[page][name][1](text);
    if (value === undefined) address.invalidNames.push(name);
    else if (faceIndex) address.turns[Number(faceIndex)] = value;
    else address.parameters[name] = value;
  }
  return address;
}

/**
 * @param {import("./state.js").State} state
 * @param {string} [page]
 */
export function formatAddress(state, page = state.page) {
  const defaults = getDefaultParameters(page);
  const query = new URLSearchParams(
    Object.entries(state[page]).filter(([name, value]) => value !== defaults[name]),
  );
  const turns = page === "edit" ? state.documents[state.edit.photo]?.current.turns : null;
  for (const [faceIndex, { yaw, pitch, roll, gaze }] of Object.entries(turns ?? {})) {
    query.set(`turn${faceIndex}`, [yaw, pitch, roll, gaze].join());
  }
  const readableQuery = query.toString().replaceAll("%2C", ",").replaceAll("%2F", "/");
  return readableQuery ? `#/${page}?${readableQuery}` : `#/${page}`;
}
