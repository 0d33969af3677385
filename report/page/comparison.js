// Changes between two selections. report/analysis/basis.c sets the measures and the tests of noise,
// and comparison.c the ranking.

import { SECOND } from './format.js';
import { hasRange } from './profile.js';
import { rules } from './rules.js';

/** @typedef {import('./aggregate.js').Amount} Amount */
/** @typedef {import('./profile.js').Selection} Selection */
/** @typedef {import('./symbols.js').FrameSymbol} FrameSymbol */
/** @typedef {'time' | 'cores' | 'shares'} Measure */

/**
 * @typedef {object} SideBasis
 * @property {number} weight
 * @property {number} extent what a weight is divided by: runs, nanoseconds covered, or `weight`
 * @property {number} samples as many independent ones would be as exact
 * @property {number} shareSamples the same for its shares: fewer, with windows or thinning
 */

/**
 * Kish's effective sample size, over one group for each track and stack.
 * @param {Selection} selection
 * @param {import('./rules.js').ViewKey} view
 * @param {number} whole its weight, with unsampled time
 */
function effectiveSampleSizes({ profile, series, steps }, view, whole) {
  const weights = new Float64Array(profile.stacks.caller.length);
  const counts = new Float64Array(weights.length);
  let [sum, squares, added] = [0, 0, 0];

  for (const track of series.tracks) {
    const isCounted = rules.views[view].some((rule) => rule.kind === track.kind && rule.in_shares);

    if (!isCounted) continue;

    const [first, end] = steps.map((step) => track.rowAt(step));

    for (const variance of track.addedVariances?.slice(first, end) ?? []) added += variance;
    if (track.isUnsampled) continue;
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

  const samples = squares ? Math.round(sum ** 2 / squares) : 0;

  return {
    samples,
    shareSamples: samples && Math.max(Math.round(1 / (1 / samples + added / whole ** 2)), 1),
  };
}

/**
 * Windows and thinning blur how the whole is shared out, but their weights keep to its size.
 * @param {SideBasis} side
 * @param {number} part a weight
 */
function addedVariance({ weight, extent, samples, shareSamples }, part) {
  const added = 1 / Math.max(shareSamples, 1) - 1 / Math.max(samples, 1);
  const share = Math.min(part / Math.max(weight, 1), 1);

  return (weight / extent) ** 2 * added * Math.max(share, added) * (1 - share);
}

/**
 * @param {import('./profile.js').Series} series
 * @param {import('./profile.js').Steps} steps
 */
function tracksIn({ tracks }, [first, end]) {
  return tracks.filter((track) => track.rowAt(first) < track.rowAt(end));
}

/**
 * The kind of each run that has samples in it.
 * @param {Selection} selection
 */
function runsOf(selection) {
  const { profile, series, steps } = selection;
  const numbers = new Set(tracksIn(series, steps).map(({ run }) => run));

  return [...numbers].map((run) =>
    hasRange(selection) || !run ? 'span' : profile.context.runs[run - 1],
  );
}

/**
 * The nanoseconds for which each of its guests was being sampled. Where processes are chosen, only
 * the guests that ran them count.
 * @param {Selection} selection
 */
function coverageOf({ profile, series, steps }) {
  const [start, end] = steps.map((step) => profile.timeOf(step));
  const guests = series.parent ? series.ancestry.slice(0, 1) : profile.root.children;

  return guests
    .filter((guest) => !profile.context.chooses_processes || tracksIn(guest, steps).length)
    .map((guest) => guest.coveredBetween(start, end))
    .filter(Boolean);
}

/**
 * Those that suit both sides. The first is the one that `report` would choose.
 * @param {Selection[]} sides
 * @param {import('./rules.js').ViewKey} view
 * @returns {Measure[]}
 */
export function measuresFor(sides, view) {
  const events = new Set(sides.map(({ profile }) => profile.countedEvent));
  const runs = new Set(sides.flatMap(runsOf));

  if (view === 'on_cpu' && events.size > 1) return ['shares'];
  if (sides.some(({ profile }) => profile.context.lacks_duration)) return ['shares', 'time'];
  return runs.has('command') && !runs.has('span')
    ? ['time', 'cores', 'shares']
    : ['cores', 'time', 'shares'];
}

/**
 * Whether its runs may be repeats of one thing, whose spread is then part of the noise.
 * @param {Selection} selection
 * @param {Measure} measure
 */
export function mayHaveRepeats(selection, measure) {
  const { length } = runsOf(selection);

  if (measure === 'cores') return length >= 3 && coverageOf(selection).length === 1;
  return measure === 'time' && length >= 2;
}

/**
 * A range of a store has whole batches, which may cover more or less time than the range does.
 * @param {Selection} selection
 * @param {Measure} measure
 */
export function hasUnknownExtent(selection, measure) {
  return measure === 'cores' && selection.profile.context.is_stored && hasRange(selection);
}

/**
 * @param {Selection} selection
 * @param {import('./rules.js').ViewKey} view
 * @param {Measure} measure
 * @param {number} weight
 * @param {number} [reported] the whole's value, if `report` was asked
 * @returns {SideBasis}
 */
export function basisOf(selection, view, measure, weight, reported) {
  const unit = view === 'on_cpu' && selection.profile.countedEvent ? SECOND : 1;
  const extents = {
    shares: () => weight,
    time: () => runsOf(selection).length,
    cores: () =>
      reported && hasUnknownExtent(selection, measure)
        ? (weight * unit) / reported
        : coverageOf(selection).reduce((sum, time) => sum + time, 0),
  };

  return {
    weight,
    extent: Math.max(extents[measure](), 1),
    ...effectiveSampleSizes(selection, view, weight),
  };
}

/** In its amounts, the main part is the current side and the other part is the base. */
export class Comparison {
  /** @type {Map<string, import('./schema.js').ReportRow>} */
  #judged;

  /**
   * @param {Measure} measure
   * @param {SideBasis} base
   * @param {SideBasis} current
   * @param {import('./schema.js').ReportData} [spread] the report, if it has a spread between runs
   */
  constructor(measure, base, current, spread) {
    this.measure = measure;
    this.base = base;
    this.current = current;
    this.spread = spread;
    this.#judged = new Map(spread?.rows.map((row) => [`${row.module}\n${row.function}`, row]));
  }

  /** @param {Amount} amount */
  values({ main, other }) {
    return { base: other / this.base.extent, current: main / this.current.extent };
  }

  /** @param {Amount} amount */
  change(amount) {
    const { base, current } = this.values(amount);

    return current - base;
  }

  /**
   * For shares, the two-proportion z-test with Yates's correction. Otherwise a count of samples
   * varies by its square root.
   * @param {Amount} amount
   */
  #isSamplingNoise(amount) {
    const { base, current } = this.values(amount);
    const [before, after] = [this.base, this.current].map(
      ({ weight, samples, shareSamples, extent }) =>
        weight / Math.max(this.measure === 'shares' ? shareSamples : samples, 1) / extent,
    );
    const grain = before + after;
    const pooled = (base * after + current * before) / grain;
    const variance =
      this.measure === 'shares'
        ? Math.max(pooled * (1 - pooled), 0) * grain
        : Math.max(base, before) * before +
          Math.max(current, after) * after +
          addedVariance(this.base, amount.other) +
          addedVariance(this.current, amount.main);

    return Math.abs(current - base) - grain / 2 <= rules.significance * Math.sqrt(variance);
  }

  /**
   * @param {Amount} amount
   * @param {FrameSymbol} [symbol] whose amount it is
   * @param {'self' | 'total'} [part]
   */
  isNoise(amount, symbol, part = 'total') {
    const row = this.spread && symbol && this.#judged.get(`${symbol.module}\n${symbol.name}`);
    const judgement = row || this.spread?.comparison;

    return Boolean(
      this.#isSamplingNoise(amount) ||
      (row && part === 'total' ? row.total_gain_is_noise : judgement?.gain_is_noise),
    );
  }

  /**
   * The values that a row is sorted by.
   * @param {import('./aggregate.js').Hotspot} row
   * @param {'self' | 'total'} part
   */
  rank(row, part) {
    const { [part]: amount, total, symbol } = row;
    const [change, isNoise] = [this.change(amount), this.isNoise(amount, symbol, part)];

    if (this.measure !== 'shares')
      return [isNoise ? 0 : change > 0 ? 2 : 1, Math.abs(change), this.change(total)];

    const values = {
      is_significant: Number(!isNoise),
      size: Math.fround(Math.abs(change)),
      change,
      total_size: Math.abs(this.change(total)),
    };

    return rules.change_ranking.map((key) => values[key]);
  }
}
