// A loaded profile: its functions, and its tracks under guests, processes and threads.

import { Kind, Stack } from './schema.js';
import { MILLISECOND } from './format.js';
import { rules } from './rules.js';
import { FrameSymbol } from './symbols.js';

/** @typedef {import('./schema.js').ProfileData} ProfileData */

/** @typedef {[number, number]} Steps the first, and the one after the last */

/**
 * @param {string} kind of frame, as `report` names it
 * @param {string} module
 * @returns {import('./symbols.js').FunctionCategory}
 */
function categoryOf(kind, module) {
  if (module === rules.unsampled_module) return 'unsampled';
  if (kind.startsWith('guest')) return 'guest';
  return kind === 'kernel' ? kind : kind === 'native' || kind === 'guess' ? 'native' : 'runtime';
}

/** @param {string} by */
export function missingGroupName(by) {
  return `(no ${by.replace(/^label:/, '')})`;
}

/**
 * A lane's key is "GUEST*PROCESS.PID*TID", or the start of that.
 * @param {string} name
 */
export function escapeLanePart(name) {
  return name.replaceAll('%', '%25').replaceAll('*', '%2A') || '%00';
}

/**
 * Those that the lane does not narrow are empty.
 * @param {string} key
 */
export function laneParts(key) {
  const [guest, named = '', tid = ''] = key
    .split('*')
    .map((part) => part.replace('%00', '').replaceAll('%2A', '*').replaceAll('%25', '%'));
  const dot = named.lastIndexOf('.');

  return { guest, process: named.slice(0, Math.max(dot, 0)), pid: named.slice(dot + 1), tid };
}

export class Track {
  /**
   * @param {import('./schema.js').TrackData} data
   * @param {Record<string, string>} labels
   * @param {string} guest
   */
  constructor(data, labels, guest) {
    const { process, kind, period, steps, stacks, counts, weights } = data;

    this.seesStolen = Boolean(data.sees_stolen);
    this.inStealShare = Boolean(data.in_steal_share);
    this.isUnsampled = Boolean(data.is_unsampled);
    this.process = process;
    this.labels = labels;
    this.guest = guest;
    this.run = data.run;
    this.kind = kind;
    this.stacks = stacks;
    this.counts = counts;
    this.addedVariances = data.added_variances;
    this.steps = new Int32Array(steps.length);
    this.weights = new Float64Array(steps.length);
    this.weight = 0;
    for (let row = 0, step = 0; row < steps.length; row++) {
      this.steps[row] = step += steps[row];
      this.weight += this.weights[row] = weights ? weights[row] : counts[row] * period;
    }
  }

  /**
   * The frame that its stacks start from.
   * @param {string} by a key of --by; empty for its process's name
   */
  rootFor(by) {
    const name = !by ? this.process : by === 'guest' ? this.guest : this.labels[by];

    return FrameSymbol.of('process', typeof name === 'string' ? name : missingGroupName(by));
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
  /** Of the latest sample under its name, since a thread can be renamed. */
  namedAt = -1;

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

  /**
   * The nanoseconds for which its guest was being sampled, between two times in milliseconds.
   * @param {number} start
   * @param {number} end
   */
  coveredBetween(start, end) {
    const parts = this.coverage.map(([from, to]) => Math.min(to, end) - Math.max(from, start));

    return MILLISECOND * parts.reduce((sum, part) => sum + Math.max(part, 0), 0);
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

  /**
   * @param {ProfileData} data
   * @param {URLSearchParams} query that it was loaded with
   */
  constructor(data, query) {
    const { name, module, kind } = data.functions;

    this.query = query;
    this.context = data.context;
    this.labelSets = data.label_sets;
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
    this.symbols = name.map((text, i) => {
      const moduleName = data.modules[module[i]];

      return FrameSymbol.of(categoryOf(data.frame_kinds[kind[i]], moduleName), text, moduleName);
    });
    this.categories = new Set(this.symbols.map(({ category }) => category));
    this.#addSeries(data);
    this.isOfExits = data.context.filters.some(([option]) => option === 'exits');
    this.hasWaits =
      !this.isOfExits &&
      (data.context.has_waits || this.root.tracks.some((track) => track.kind >= Kind.BLOCKED));
    /** The keys of --by that its threads have. */
    this.groupings = [
      ...new Set(data.label_sets.flatMap(Object.keys)),
      ...(data.summary.guests.length > 1 ? ['guest'] : []),
    ];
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
      const thread = this.#child(process, `${track.tid}`, track.thread, `${track.tid}`);
      const added = new Track(track, this.labelSets[track.labels], guests[track.guest].name);
      const lastStep = added.steps.at(-1) ?? 0;

      thread.add(added);
      if (lastStep >= thread.namedAt)
        Object.assign(thread, { name: track.thread, namedAt: lastStep });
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
    const key = (parent.key && `${parent.key}*`) + escapeLanePart(part);
    const series = this.seriesByKey.get(key) ?? new Series(parent, key, name, detail);

    this.seriesByKey.set(key, series);
    return series;
  }

  /**
   * A lane that has nothing in this profile is empty, and on no timeline.
   * @param {string} lane
   */
  seriesOf(lane) {
    const { guest, process, pid, tid } = laneParts(lane);
    const [name, detail] = tid ? [`${process}'s thread`, tid] : pid ? [process, pid] : [guest, ''];

    return (
      this.seriesByKey.get(lane) ??
      Object.assign(new Series(undefined, lane, name, detail), { parent: this.root })
    );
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

/** @param {Selection} selection */
export function hasRange({ profile, steps }) {
  return steps[1] - steps[0] < profile.stepCount;
}

/** @param {Selection} selection */
export function isNarrowed(selection) {
  return Boolean(selection.series.parent) || hasRange(selection);
}
