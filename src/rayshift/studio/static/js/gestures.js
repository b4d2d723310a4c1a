/** @file Dragging and arrow keys. Both change angles so that the subject follows the input. */

import { isEqual, updateState } from "./state.js";

const DRAG_THRESHOLD_PX = 3;
const KEY_STEP_DEGREES = 1;
const SHIFT_KEY_STEP_DEGREES = 5;
const KEY_DIRECTIONS = {
  ArrowLeft: [1, 0],
  ArrowRight: [-1, 0],
  ArrowUp: [0, -1],
  ArrowDown: [0, 1],
};

/**
 * @typedef {object} Gesture
 * @property {(event: PointerEvent) => void} onMove
 * @property {() => void} [onEnd]
 * @property {() => void} [onCancel] Called before `onEnd` if the browser takes over, to scroll.
 */

/**
 * Track the primary pointer from press to release.
 * @param {HTMLElement} element
 * @param {(event: PointerEvent) => Gesture | null} startGesture Returns null to ignore the press.
 */
export function bindPointer(element, startGesture) {
  element.addEventListener("pointerdown", (event) => {
    const gesture = event.isPrimary && event.button === 0 && startGesture(event);
    if (!gesture) return;
    const controller = new AbortController();
    const listen = (type, listener) => {
      const filter = (next) => next.pointerId === event.pointerId && listener(next);
      addEventListener(type, filter, { signal: controller.signal });
    };
    const end = () => {
      controller.abort();
      gesture.onEnd?.();
    };
    listen("pointermove", gesture.onMove);
    listen("pointerup", end);
    listen("pointercancel", () => {
      gesture.onCancel?.();
      end();
    });
  });
}

/**
 * Create a gesture that orbits. If it turns into a scroll, the initial angles are restored.
 * @param {PointerEvent} press
 * @param {object} options
 * @param {{yaw: number, pitch: number}} options.initial Angles at the press, in degrees.
 * @param {[number, number]} options.degreesPerPixel For yaw and for pitch.
 * @param {(angles: {yaw: number, pitch: number}) => void} options.setAngles
 * @param {() => void} [options.onEnd]
 * @returns {Gesture}
 */
export function createOrbitGesture(press, { initial, degreesPerPixel, setAngles, onEnd }) {
  let lastAngles = null;
  return {
    onMove({ clientX, clientY }) {
      const [deltaX, deltaY] = [clientX - press.clientX, clientY - press.clientY];
      if (!lastAngles && Math.hypot(deltaX, deltaY) < DRAG_THRESHOLD_PX) return;
      const angles = {
        yaw: Math.round(initial.yaw - deltaX * degreesPerPixel[0]),
        pitch: Math.round(initial.pitch + deltaY * degreesPerPixel[1]),
      };
      if (isEqual(angles, lastAngles)) return;
      lastAngles = angles;
      updateState({ isDragging: true });
      setAngles(angles);
    },
    onCancel: () => setAngles({ yaw: initial.yaw, pitch: initial.pitch }),
    onEnd() {
      updateState({ isDragging: false });
      onEnd?.();
    },
  };
}

/**
 * @param {HTMLElement} element
 * @param {(yawStep: number, pitchStep: number) => void} onStep In degrees.
 */
export function bindArrowKeys(element, onStep) {
  element.addEventListener("keydown", (event) => {
    const direction = KEY_DIRECTIONS[event.key];
    if (!direction || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    const step = event.shiftKey ? SHIFT_KEY_STEP_DEGREES : KEY_STEP_DEGREES;
    onStep(direction[0] * step, direction[1] * step);
  });
}
