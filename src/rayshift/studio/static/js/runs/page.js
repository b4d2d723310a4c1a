/** @file The Runs page: a list of runs, and one or two of them in detail. */

import {
  createElement,
  getElement,
  renderChildren,
  renderImage,
  renderOptions,
  setText,
} from "../dom.js";
import { formatSentence } from "../errors.js";
import { selectModel } from "../explore/page.js";
import { bindSlider, renderField } from "../fields.js";
import { formatNumber } from "../numbers.js";
import { getState, subscribePage, updateParameters, updateState } from "../state.js";
import { createChart } from "./chart.js";
import { SLOTS, getDetails, getRun, getShownSheet, watchRuns } from "./data.js";
import { createStateBadge, formatProgress } from "./status.js";

function selectRun(name) {
  const { run, compare } = getState().runs;
  updateParameters("runs", { run: name, compare: compare === name ? run : compare, kimg: null });
}

function renderRunList({ runList, runs }) {
  const list = getElement("run-list");
  const names = runList.map(({ name }) => name);
  renderChildren(list, names, () =>
    names.map((name) => createElement("button", { onclick: () => selectRun(name) })),
  );
  for (const [index, run] of runList.entries()) {
    const button = list.children[index];
    const warningCount = run.warnings.length;
    const warnings = warningCount ? ` · ${warningCount} warning${warningCount > 1 ? "s" : ""}` : "";
    const summary = formatProgress(run) + warnings;
    button.ariaPressed = run.name === runs.run;
    renderChildren(button, [run.state, summary], () => [
      createElement("strong", {}, run.name),
      createStateBadge(run),
      createElement("span", { className: "hint" }, summary),
    ]);
  }
  const others = names
    .filter((name) => name !== runs.run)
    .map((name) => ({ value: name, label: name }));
  renderOptions(
    getElement("compare-run"),
    [{ value: "", label: "No other run" }, ...others],
    runs.compare ?? "",
  );
}

function renderPanel(state, slot) {
  const panel = getElement(`${slot}-panel`);
  const run = getRun(state, slot);
  panel.hidden = !run;
  if (!run) return;
  const findPart = (className) => panel.querySelector(`.${className}`);
  renderChildren(findPart("run-title"), [run.name, run.state], () => [
    createElement("h2", {}, run.name),
    createStateBadge(run),
  ]);
  setText(findPart("run-progress"), formatProgress(run));
  findPart("explore-run").disabled = run.model === null;
  renderChildren(findPart("run-warnings"), [run.message, run.warnings], () => [
    ...(run.message
      ? [createElement("li", { className: "failure" }, formatSentence(run.message))]
      : []),
    ...run.warnings.map((warning) => createElement("li", {}, formatSentence(warning))),
  ]);
  const sheet = getShownSheet(state, slot);
  renderImage(findPart("sheet"), sheet?.blob);
  setText(
    findPart("sheet-caption"),
    sheet ? `Samples at ${formatNumber(sheet.kimg, 5)} kimg` : "No samples yet",
  );
}

/** Return, in ascending order, every kimg at which a selected run has a sample sheet. */
function getSheetTimeline(state) {
  const kimgValues = SLOTS.flatMap(
    (slot) => getDetails(state, slot)?.sheets.map(({ kimg }) => kimg) ?? [],
  );
  return [...new Set(kimgValues)].sort((first, second) => first - second);
}

function renderTimeline(state) {
  const timeline = getSheetTimeline(state);
  const index = Math.max(
    timeline.findLastIndex((kimg) => kimg <= (state.runs.kimg ?? Infinity)),
    0,
  );
  getElement("timeline").hidden = timeline.length < 2;
  renderField("timeline-slider", index, [0, Math.max(timeline.length - 1, 0)]);
  const label =
    state.runs.kimg === null ? "latest" : `${formatNumber(timeline[index] ?? 0, 5)} kimg`;
  setText(getElement("timeline-value"), label);
  getElement("timeline-slider").ariaValueText = label;
}

function renderCharts(state) {
  const details = SLOTS.map((slot) => getDetails(state, slot));
  renderChildren(
    getElement("charts"),
    details.map((run) => [run?.name, run?.version]),
    () => {
      const titles = new Set(details.flatMap((run) => Object.keys(run?.curves ?? {})));
      return [...titles].map((title) =>
        createChart(
          title,
          details.map((run) => run?.curves[title]),
        ),
      );
    },
  );
}

function renderPage(state) {
  if (!state.runList) return;
  const hasRuns = state.runList.length > 0;
  getElement("no-runs").hidden = hasRuns;
  getElement("run-sidebar").hidden = getElement("run-details").hidden = !hasRuns;
  if (hasRuns && !getRun(state, "run")) selectRun(state.runList[0].name);
  renderRunList(state);
  for (const slot of SLOTS) renderPanel(state, slot);
  renderTimeline(state);
  renderCharts(state);
}

export function initializeRunsPage() {
  for (const slot of SLOTS) {
    const panel = getElement(`${slot}-panel`);
    panel.append(getElement("run-panel-template").content.cloneNode(true));
    panel.querySelector(".explore-run").addEventListener("click", () => {
      selectModel(getRun(getState(), slot).model);
      updateState({ page: "explore" });
    });
  }
  getElement("compare-run").addEventListener("change", ({ target }) => {
    updateParameters("runs", { compare: target.value || null });
  });
  bindSlider("timeline-slider", (index) => {
    const timeline = getSheetTimeline(getState());
    // The last position follows new sheets as they are written.
    updateParameters("runs", { kimg: index === timeline.length - 1 ? null : timeline[index] });
  });
  watchRuns();
  subscribePage("runs", renderPage);
}
