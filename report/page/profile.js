// A loaded profile: its functions, and its tracks under guests, processes and threads.

import { Kind, Stack } from './schema.js';
import { MILLISECOND } from './format.js';
import { FrameSymbol } from './symbols.js';

/** @typedef {import('./schema.js').ProfileData} ProfileData */

/** @typedef {[number, number]} Steps the first, and the one after the last */

export class Track {
  /** @param {import('./schema.js').TrackData} data */
  constructor(data) {
    const { process, kind, period, steps, stacks, counts, weights } = data;

    this.seesStolen = Boolean(data.sees_stolen);
    this.inStealShare = Boolean(data.in_steal_share);
    this.process = FrameSymbol.of('process', process);
    this.kind = kind;
    this.stacks = stacks;
    this.counts = counts;
    this.steps = new Int32Array(steps.length);
    this.weights = new Float64Array(steps.length);
    this.weight = 0;
    for (let row = 0, step = 0; row < steps.length; row++) {
      this.steps[row] = step += steps[row];
      this.weight += this.weights[row] = weights ? weights[row] : counts[row] * period;
    }
  }

  /**
   * The first row at or after a step.
   * @param {number} step
   */
  rowAt(step) {
    let low = 0;

    for (let high = this.steps.length; low < high;) {
      const middle = (low + high) >>> 1;

      if (this.steps[middle] < step) low = middle + 1;
      else high = middle;
    }
    return low;
  }
}

/** A row of the timeline: everything, a guest, a process or a thread. */
export class Series {
  /** @type {Series[]} busiest first */
  children = [];
  /** @type {Track[]} also those of its children */
  tracks = [];
  /** @type {number[][]} when its guest was being sampled */
  coverage;
  /** @type {ProfileData['clocks']} of a guest, for the kinds of time that were not sampled */
  clocks = [];
  /** @type {ProfileData['steal_clocks'][0] | undefined} of a guest */
  stealClock;
  busy = 0;

  /**
   * @param {Series | undefined} parent
   * @param {string} key names it in URLs
   * @param {string} name
   * @param {string} [detail]
   */
  constructor(parent, key, name, detail = '') {
    this.parent = parent;
    this.key = key;
    this.name = name;
    this.detail = detail;
    this.coverage = parent?.coverage ?? [];
    parent?.children.push(this);
  }

  /**
   * From its guest down to itself.
   * @returns {Series[]}
   */
  get ancestry() {
    return this.parent ? [...this.parent.ancestry, this] : [];
  }

  /** @returns {number} */
  get threadCount() {
    return this.children.reduce((sum, child) => sum + child.threadCount, 0) || 1;
  }

  /** @param {Track} track */
  add(track) {
    this.tracks.push(track);
    this.busy += track.kind === Kind.BLOCKED ? 0 : track.weight;
    this.parent?.add(track);
  }
}

export class Profile {
  root = new Series(undefined, '', 'everything');
  /** @type {Map<string, Series>} */
  seriesByKey = new Map([['', this.root]]);

  /** @param {ProfileData} data */
  constructor(data) {
    const { name, module, is_kernel: isKernel } = data.functions;

    this.summary = data.summary;
    this.countedEvent = data.counted_event;
    this.origin = data.origin_ms;
    this.step = data.step_ms;
    this.stepCount = data.step_count;
    this.stacks = data.stacks;
    this.owners = data.owners;
    this.isTruncated = new Uint8Array(data.stacks.caller.length);
    data.stacks.caller.forEach((caller, stack) => {
      this.isTruncated[stack] = stack === Stack.TRUNCATED ? 1 : this.isTruncated[caller];
    });
    this.symbols = name.map((text, i) =>
      FrameSymbol.of(isKernel[i] ? 'kernel' : 'user', text, data.modules[module[i]]),
    );
    this.#addSeries(data);
    this.hasWaits = this.root.tracks.some((track) => track.kind >= Kind.BLOCKED);
  }

  /** @param {ProfileData} data */
  #addSeries({ summary, tracks, clocks, steal_clocks: stealClocks }) {
    const guests = summary.guests.map(({ name, coverage }) =>
      Object.assign(this.#child(this.root, name, name), {
        coverage: coverage.map(({ start, end }) => [Date.parse(start), Date.parse(end)]),
      }),
    );

    for (const clock of clocks) guests[clock.guest].clocks.push(clock);
    for (const clock of stealClocks) guests[clock.guest].stealClock = clock;
    for (const track of tracks) {
      const process = this.#child(
        guests[track.guest],
        `${track.process}.${track.pid}`,
        track.process,
        `${track.pid}`,
      );

      this.#child(process, `${track.tid}`, track.thread, `${track.tid}`).add(new Track(track));
    }
    for (const series of this.seriesByKey.values()) series.children.sort((a, b) => b.busy - a.busy);
  }

  /**
   * @param {Series} parent
   * @param {string} part tells it from its siblings
   * @param {string} name
   * @param {string} [detail]
   */
  #child(parent, part, name, detail) {
    const key = parent.key ? `${parent.key}*${part}` : part || '*';
    const series = this.seriesByKey.get(key) ?? new Series(parent, key, name, detail);

    this.seriesByKey.set(key, series);
    return series;
  }

  get stepNanoseconds() {
    return this.step * MILLISECOND;
  }

  /** @param {number} step */
  timeOf(step) {
    return this.origin + step * this.step;
  }

  /**
   * The steps that a range touches. One that makes no sense gives them all.
   * @param {string} range "START-END"
   * @returns {Steps}
   */
  stepsOf(range) {
    const [start, end] = range.split('-').map((time) => (Number(time) - this.origin) / this.step);
    const within = (/** @type {number} */ step) => Math.max(0, Math.min(step, this.stepCount));

    return start < end ? [within(Math.floor(start)), within(Math.ceil(end))] : [0, this.stepCount];
  }

  /** @param {Steps} steps */
  rangeOf([first, end]) {
    return `${this.timeOf(first)}-${this.timeOf(end)}`;
  }
}

/**
 * The part of a profile that the views show.
 * @typedef {object} Selection
 * @property {Profile} profile
 * @property {Series} series
 * @property {Steps} steps
 */
