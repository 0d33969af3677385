// A selection's samples as call paths, and the sums that the tables show.

import { Kind, Stack } from './schema.js';
import { FrameSymbol } from './symbols.js';

/** @typedef {import('./profile.js').Selection} Selection */
/** @typedef {import('./profile.js').Track} Track */

/**
 * Every view adds up two parts: used and stolen time, blocked and runnable time, or the two sides
 * of a comparison.
 * @typedef {object} CallPath
 * @property {FrameSymbol[]} frames from the process to the innermost
 * @property {number} weight
 * @property {number} count
 * @property {boolean} isOther whether it is of the second part
 */

export class Amount {
  main = 0;
  mainCount = 0;
  other = 0;
  otherCount = 0;

  /** @param {CallPath[]} paths */
  static of(paths) {
    const amount = new Amount();

    for (const path of paths) amount.add(path);
    return amount;
  }

  /** @param {CallPath} path */
  add({ weight, count, isOther }) {
    if (isOther) {
      this.other += weight;
      this.otherCount += count;
    } else {
      this.main += weight;
      this.mainCount += count;
    }
  }
}

const TRUNCATED = FrameSymbol.of('truncated', '[truncated]');

/** The frame that ends a path of each kind. */
const KIND_FRAMES = new Map([
  [Number(Kind.STOLEN), FrameSymbol.of('stolen', '[stolen]')],
  [Number(Kind.RUNNABLE), FrameSymbol.of('runnable', '[runnable]')],
]);

/**
 * @param {import('./profile.js').Profile} profile
 * @param {Track} track
 * @param {number} stack
 */
function framesOf({ stacks, symbols }, track, stack) {
  const last = KIND_FRAMES.get(track.kind);
  const frames = last ? [last] : [];
  let at = stack;

  for (; at > Stack.TRUNCATED; at = stacks.caller[at]) frames.push(symbols[stacks.function[at]]);
  if (at === Stack.TRUNCATED) frames.push(TRUNCATED);
  frames.push(track.process);
  return frames.reverse();
}

/**
 * One path for each process name and stack.
 * @param {Selection} selection
 * @param {number} kind
 * @param {boolean} isOther
 */
export function pathsOf({ profile, series, steps }, kind, isOther) {
  const tracks = series.tracks.filter((track) => track.kind === kind);
  const pathOfStack = new Int32Array(profile.stacks.caller.length).fill(-1);
  /** @type {CallPath[]} */
  const paths = [];
  let processStart = 0;

  tracks
    .sort((a, b) => a.process.index - b.process.index)
    .forEach((track, i) => {
      if (track.process !== tracks[i - 1]?.process) processStart = paths.length;
      for (let row = track.rowAt(steps[0]), end = track.rowAt(steps[1]); row < end; row++) {
        const stack = track.stacks[row];

        if (pathOfStack[stack] < processStart) {
          pathOfStack[stack] = paths.length;
          paths.push({ frames: framesOf(profile, track, stack), weight: 0, count: 0, isOther });
        }

        const path = paths[pathOfStack[stack]];

        path.weight += track.weights[row];
        path.count += track.counts[row];
      }
    });
  return paths;
}

export class Hotspot {
  self = new Amount();
  /** Counts a path once, however often the function recurs in it. */
  total = new Amount();
  /** @type {CallPath | undefined} */
  #lastPath;

  /** @param {FrameSymbol} symbol */
  constructor(symbol) {
    this.symbol = symbol;
  }

  /** @param {CallPath} path */
  addToTotal(path) {
    if (path !== this.#lastPath) this.total.add(path);
    this.#lastPath = path;
  }
}

class HotspotList {
  /** @type {Hotspot[]} */
  rows = [];
  /** @type {(Hotspot | undefined)[]} */
  #bySymbol = new Array(FrameSymbol.count);

  /** @param {FrameSymbol} symbol */
  rowFor(symbol) {
    let row = this.#bySymbol[symbol.index];

    if (!row) this.rows.push((row = this.#bySymbol[symbol.index] = new Hotspot(symbol)));
    return row;
  }
}

/** @param {CallPath[]} paths */
export function hotspotsOf(paths) {
  const hotspots = new HotspotList();

  for (const path of paths) {
    /** @type {Hotspot | undefined} */
    let innermost;

    for (const symbol of path.frames) {
      if (symbol.isFunction) (innermost = hotspots.rowFor(symbol)).addToTotal(path);
    }
    innermost?.self.add(path);
  }
  return hotspots.rows;
}

/**
 * @param {CallPath[]} paths
 * @param {FrameSymbol} symbol
 */
export function callersAndCalleesOf(paths, symbol) {
  const [callers, callees] = [new HotspotList(), new HotspotList()];

  for (const path of paths) {
    const { frames } = path;

    for (let at = frames.indexOf(symbol); at > 0; at = frames.indexOf(symbol, at + 1)) {
      callers.rowFor(frames[at - 1]).addToTotal(path);
      if (at + 1 < frames.length) callees.rowFor(frames[at + 1]).addToTotal(path);
    }
  }
  return { callers: callers.rows, callees: callees.rows };
}
