// How many of a lane's threads were in each state, at each step of time.

import { Kind } from './schema.js';

/** @typedef {import('./profile.js').Lane} Lane */
/** @typedef {import('./profile.js').Profile} Profile */

/** From the bottom of the chart up. A state's name is also that of its colour. */
export const THREAD_STATES = [
  { kind: Kind.USED, name: 'used' },
  { kind: Kind.STOLEN, name: 'stolen' },
  { kind: Kind.RUNNABLE, name: 'runnable' },
  { kind: Kind.BLOCKED, name: 'blocked' },
];

/** @type {WeakMap<Lane, Float64Array[]>} */
const activities = new WeakMap();

/**
 * A sample stands for the time that led up to it, which can be many steps. No thread does more than
 * a step's worth in a step, so the excess moves to the steps before.
 * @param {Float64Array} series
 * @param {import('./profile.js').Track} track
 * @param {number} stepLength
 */
function spread(series, { steps, weights }, stepLength) {
  for (
    let row = steps.length - 1, step = 0, pending = 0;
    row >= 0 || (pending > 0 && step >= 0);
    step--
  ) {
    if (pending <= 0) step = steps[row];
    for (; row >= 0 && steps[row] >= step; row--) pending += weights[row] / stepLength;
    series[step] += Math.min(pending, 1);
    pending -= Math.min(pending, 1);
  }
}

/**
 * A series for each kind, in threads. Where the profile counts events, the used series is in those.
 * @param {Profile} profile
 * @param {Lane} lane
 */
export function activityOf(profile, lane) {
  let series = activities.get(lane);

  if (series) return series;
  series = THREAD_STATES.map(() => new Float64Array(profile.stepCount));
  for (const track of lane.tracks) {
    const sums = series[track.kind];

    if (track.kind !== Kind.USED || !profile.countedEvent)
      spread(sums, track, profile.stepNanoseconds);
    else track.steps.forEach((step, row) => (sums[step] += track.weights[row]));
  }
  for (const { kind, weights } of lane.clocks) {
    const isSampled = lane.tracks.some((track) => track.kind === kind);

    if (!isSampled)
      series[kind] = Float64Array.from(weights, (weight) => weight / profile.stepNanoseconds);
  }
  activities.set(lane, series);
  return series;
}

/**
 * @param {Float64Array} series
 * @param {number} first
 * @param {number} end
 */
export function meanOf(series, first, end) {
  const steps = series.subarray(first, end);

  return steps.reduce((sum, value) => sum + value, 0) / Math.max(steps.length, 1);
}
