/** @file Arithmetic and formatting of numbers. */

export const MAX_SEED = 2 ** 32 - 1;

/**
 * @param {number} value
 * @param {[number, number]} range
 */
export function clamp(value, [minimum, maximum]) {
  return Math.min(Math.max(value, minimum), maximum);
}

/** Round to `digits` decimals. The result is never negative zero. */
export function roundTo(value, digits = 0) {
  return Number(value.toFixed(digits)) + 0;
}

/** Move to the next multiple of `step` in its direction, so that repeated steps always reach 0. */
export function stepToMultiple(value, step) {
  return step === 0 ? value : (Math.floor(value / step) + 1) * step + 0;
}

export function formatDegrees(angle) {
  return `${roundTo(angle)}°`.replace("-", "−");
}

export function formatPercent(fraction) {
  return `${roundTo(100 * fraction, 3)}%`;
}

/** Format with at most `digits` significant digits. */
export function formatNumber(value, digits = 4) {
  const magnitude = Math.abs(value);
  const isExtreme = magnitude >= 1e6 || (magnitude > 0 && magnitude < 1e-4);
  return isExtreme ? value.toExponential(1) : String(Number(value.toPrecision(digits)));
}

export function formatDuration(seconds) {
  if (seconds < 60) return `${Math.round(seconds)} s`;
  const minutes = Math.round(seconds / 60);
  return minutes < 60 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}
