// How many of a series' threads were in each state, at each step of time.

import { Kind } from './schema.js';

/** @typedef {import('./profile.js').Series} Series */
/** @typedef {import('./profile.js').Profile} Profile */

/** From the bottom of the chart up. A state's name is also that of its colour. */
export const THREAD_STATES = [
  { kind: Kind.USED, name: 'used' },
  { kind: Kind.STOLEN, name: 'stolen' },
  { kind: Kind.RUNNABLE, name: 'runnable' },
  { kind: Kind.BLOCKED, name: 'blocked' },
];

/** @type {WeakMap<Series, Float64Array[]>} */
const activities = new WeakMap();

/**
 * A sample stands for the time that led up to it, which can be many steps. No thread does more than
 * a step's worth in a step, so the excess moves to the steps before.
 * @param {Float64Array} levels
 * @param {import('./profile.js').Track} track
 * @param {number} stepLength
 */
function spread(levels, { steps, weights }, stepLength) {
  for (
    let row = steps.length - 1, step = 0, pending = 0;
    row >= 0 || (pending > 0 && step >= 0);
    step--
  ) {
    if (pending <= 0) step = steps[row];
    for (; row >= 0 && steps[row] >= step; row--) pending += weights[row] / stepLength;
    levels[step] += Math.min(pending, 1);
    pending -= Math.min(pending, 1);
  }
}

/**
 * The levels of each kind, in threads. Where the profile counts events, the used levels is in those.
 * @param {Profile} profile
 * @param {Series} series
 */
export function activityOf(profile, series) {
  let levels = activities.get(series);

  if (levels) return levels;
  levels = THREAD_STATES.map(() => new Float64Array(profile.stepCount));
  for (const track of series.tracks) {
    const sums = levels[track.kind];

    if (track.kind !== Kind.USED || !profile.countedEvent)
      spread(sums, track, profile.stepNanoseconds);
    else track.steps.forEach((step, row) => (sums[step] += track.weights[row]));
  }
  for (const { kind, weights } of series.clocks) {
    const isSampled = series.tracks.some((track) => track.kind === kind);

    if (!isSampled)
      levels[kind] = Float64Array.from(weights, (weight) => weight / profile.stepNanoseconds);
  }
  activities.set(series, levels);
  return levels;
}

/**
 * @param {Float64Array} levels
 * @param {number} first
 * @param {number} end
 */
export function meanOf(levels, first, end) {
  const steps = levels.subarray(first, end);

  return steps.reduce((sum, value) => sum + value, 0) / Math.max(steps.length, 1);
}
