// The figures that head a report, for a selection.

import { rules } from './rules.js';
import { Kind } from './schema.js';

/** @typedef {import('./profile.js').Selection} Selection */

/**
 * Weights are of every kind, without unsampled time; counts are of the samples that the view shows.
 * @param {Selection} selection
 * @param {import('./rules.js').ViewKey} view
 */
export function totalsOf({ profile, series, steps }, view) {
  const weights = Object.values(Kind).map(() => 0);
  let [count, truncatedCount] = [0, 0];

  for (const track of series.tracks) {
    if (track.isUnsampled) continue;

    const isShown = rules.views[view].some(({ kind }) => kind === track.kind);

    for (let row = track.rowAt(steps[0]), end = track.rowAt(steps[1]); row < end; row++) {
      weights[track.kind] += track.weights[row];
      if (!isShown) continue;
      count += track.counts[row];
      truncatedCount += profile.isTruncated[track.stacks[row]] * track.counts[row];
    }
  }
  return { weights, count, truncatedCount };
}

/**
 * @param {number[] | Float64Array} values
 * @param {number[]} bounds
 */
export function sumOf(values, [first, end]) {
  let sum = 0;

  for (let i = first; i < end; i++) sum += values[i];
  return sum;
}

/**
 * Each guest adds the time that its selected samples ran and lost, or else that of its steal clock.
 * @param {Selection} selection
 */
export function stealOf({ profile, series, steps }) {
  let [ran, lost, isFromClock, seesStolen] = [0, 0, false, false];

  for (const part of series.parent ? [series] : profile.root.children) {
    const clock = part.ancestry[0].stealClock;
    const sampled = { ran: 0, lost: 0 };

    for (const track of part.tracks) {
      const rows = steps.map((step) => track.rowAt(step));

      seesStolen ||= track.seesStolen && rows[0] < rows[1];
      if (track.inStealShare)
        sampled[track.kind === Kind.STOLEN ? 'lost' : 'ran'] += sumOf(track.weights, rows);
    }

    const best =
      sampled.ran + sampled.lost || !clock
        ? sampled
        : { ran: sumOf(clock.ran, steps), lost: sumOf(clock.lost, steps) };

    isFromClock ||= best !== sampled && best.ran + best.lost > 0;
    ran += best.ran;
    lost += best.lost;
  }
  return { share: ran + lost ? lost / (ran + lost) : null, isFromClock, seesStolen };
}
