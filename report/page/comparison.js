// Changes of share between two selections. report/analysis/comparison.c sets the test and the ranking.

import { rules } from './rules.js';

/** @typedef {import('./aggregate.js').Amount} Amount */

/**
 * Kish's effective sample size, over one group for each track and stack.
 * @param {import('./profile.js').Selection} selection
 * @param {import('./rules.js').ViewKey} view
 */
export function effectiveSampleSize({ profile, series, steps }, view) {
  const weights = new Float64Array(profile.stacks.caller.length);
  const counts = new Float64Array(weights.length);
  let [sum, squares] = [0, 0];

  for (const track of series.tracks) {
    if (!rules.views[view].some((rule) => rule.kind === track.kind && rule.in_shares)) continue;

    const [first, end] = steps.map((step) => track.rowAt(step));

    for (let row = first; row < end; row++) {
      weights[track.stacks[row]] += track.weights[row];
      counts[track.stacks[row]] += track.counts[row];
    }
    for (let row = first; row < end; row++) {
      const stack = track.stacks[row];

      sum += weights[stack];
      squares += counts[stack] ? weights[stack] ** 2 / counts[stack] : 0;
      weights[stack] = counts[stack] = 0;
    }
  }
  return squares ? Math.round(sum ** 2 / squares) : 0;
}

/** In its amounts, the main part is the current side and the other part is the base. */
export class Comparison {
  /**
   * @param {Amount} whole with some weight on each side
   * @param {{base: number, current: number}} sampleSizes
   */
  constructor(whole, sampleSizes) {
    this.whole = whole;
    this.sampleSizes = sampleSizes;
  }

  /** @param {Amount} amount */
  shares({ main, other }) {
    return { base: other / this.whole.other, current: main / this.whole.main };
  }

  /** @param {Amount} amount */
  change(amount) {
    const { base, current } = this.shares(amount);

    return current - base;
  }

  /**
   * The two-proportion z-test, with Yates's correction.
   * @param {Amount} amount
   */
  isNoise(amount) {
    const { base, current } = this.shares(amount);
    const sizes = this.sampleSizes;
    const pooled = (base * sizes.base + current * sizes.current) / (sizes.base + sizes.current);
    const grain = 1 / sizes.base + 1 / sizes.current;

    return (
      Math.abs(current - base) - grain / 2 <=
      rules.significance * Math.sqrt(Math.max(pooled * (1 - pooled), 0) * grain)
    );
  }

  /**
   * The values that a row is sorted by.
   * @param {Amount} amount
   * @param {Amount} total
   */
  rank(amount, total) {
    const change = this.change(amount);
    const values = {
      is_significant: Number(!this.isNoise(amount)),
      size: Math.fround(Math.abs(change)),
      change,
      total_size: Math.abs(this.change(total)),
    };

    return rules.change_ranking.map((key) => values[key]);
  }
}
