// A selection's samples as call paths, and the sums that the tables show.

import { rules } from './rules.js';
import { Kind, Stack } from './schema.js';
import { FrameSymbol } from './symbols.js';

/** @typedef {import('./profile.js').Selection} Selection */

/**
 * Every view adds up two parts: its main kind of time and the others, or the two sides of a
 * comparison.
 * @typedef {object} CallPath
 * @property {FrameSymbol[]} frames from its group to the innermost
 * @property {FrameSymbol} owner gets the weight as self time
 * @property {number} kind
 * @property {number} weight
 * @property {number} count
 * @property {boolean} isOther whether it is of the second part
 */

export class Amount {
  main = 0;
  mainCount = 0;
  other = 0;
  otherCount = 0;
  /** These two are within `other`. */
  stolen = 0;
  runnable = 0;

  /** @param {CallPath[]} paths */
  static of(paths) {
    const amount = new Amount();

    for (const path of paths) amount.add(path);
    return amount;
  }

  /** @param {CallPath} path */
  add({ kind, weight, count, isOther }) {
    if (isOther) {
      this.other += weight;
      this.otherCount += count;
      if (kind === Kind.STOLEN) this.stolen += weight;
      if (kind === Kind.RUNNABLE) this.runnable += weight;
    } else {
      this.main += weight;
      this.mainCount += count;
    }
  }
}

/** @type {Record<number, import('./symbols.js').Category>} */
const ENDINGS = { [Kind.STOLEN]: 'stolen', [Kind.BLOCKED]: 'blocked', [Kind.RUNNABLE]: 'runnable' };
const TRUNCATED = FrameSymbol.of('truncated', rules.truncated_frame);
const UNKNOWN = FrameSymbol.of('native', rules.unknown_frame, rules.unknown_frame);

/**
 * @param {import('./profile.js').Profile} profile
 * @param {FrameSymbol} root
 * @param {number} stack
 * @param {FrameSymbol[]} ending
 */
function framesOf({ stacks, symbols }, root, stack, ending) {
  const frames = [...ending];
  let at = stack;

  for (; at > Stack.TRUNCATED; at = stacks.caller[at]) frames.push(symbols[stacks.function[at]]);
  if (at === Stack.TRUNCATED) frames.push(TRUNCATED);
  frames.push(root);
  return frames.reverse();
}

/**
 * One path for each kind of sample in the view, group and stack.
 * @param {Selection} selection
 * @param {import('./rules.js').ViewKey} view
 * @param {string} by what the groups are
 */
export function pathsOf(selection, view, by) {
  return rules.views[view].flatMap((rule, i) => pathsOfKind(selection, rule, by, i > 0));
}

/**
 * @param {Selection} selection
 * @param {import('./rules.js').KindRule} rule
 * @param {string} by
 * @param {boolean} isOther
 */
function pathsOfKind({ profile, series, steps }, { kind, frame }, by, isOther) {
  const ending = frame ? [FrameSymbol.of(ENDINGS[kind], frame)] : [];
  /** From each stack's innermost frame to its owner. */
  const distances = profile.owners[kind < Kind.BLOCKED ? 'on_cpu' : 'off_cpu'].distance;
  const tracks = series.tracks
    .filter((track) => track.kind === kind)
    .map((track) => ({ track, root: track.rootFor(by) }))
    .sort((a, b) => a.root.index - b.root.index);
  const pathOfStack = new Int32Array(profile.stacks.caller.length).fill(-1);
  /** @type {CallPath[]} */
  const paths = [];
  let groupStart = 0;

  tracks.forEach(({ track, root }, i) => {
    if (root !== tracks[i - 1]?.root) groupStart = paths.length;
    for (let row = track.rowAt(steps[0]), end = track.rowAt(steps[1]); row < end; row++) {
      const stack = track.stacks[row];

      if (pathOfStack[stack] < groupStart) {
        const frames = framesOf(profile, root, stack, ending);
        const innermost = frames.length - 1 - ending.length;
        const owner =
          stack > Stack.TRUNCATED ? frames[innermost - (distances?.[stack] ?? 0)] : UNKNOWN;

        pathOfStack[stack] = paths.length;
        paths.push({ frames, owner, kind, weight: 0, count: 0, isOther });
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
    for (const symbol of path.frames) {
      if (symbol.isFunction) hotspots.rowFor(symbol).addToTotal(path);
    }

    const owner = hotspots.rowFor(path.owner);

    owner.addToTotal(path);
    owner.self.add(path);
  }
  return hotspots.rows;
}

/** @param {CallPath[]} paths */
export function groupsOf(paths) {
  const groups = new HotspotList();

  for (const path of paths) {
    const group = groups.rowFor(path.frames[0]);

    group.addToTotal(path);
    group.self.add(path);
  }
  return groups.rows;
}

/**
 * The first level of `report --callers` and `--callees`: where a function recurs, what called its
 * innermost call, and what its outermost call called.
 * @param {CallPath[]} paths
 * @param {FrameSymbol} symbol
 */
export function callersAndCalleesOf(paths, symbol) {
  const [callers, callees] = [new HotspotList(), new HotspotList()];

  for (const path of paths) {
    const { frames } = path;
    const outermost = frames.indexOf(symbol);

    if (outermost < 0) continue;

    const [caller, callee] = [frames[frames.lastIndexOf(symbol) - 1], frames[outermost + 1]];

    if (caller !== frames[0]) callers.rowFor(caller).addToTotal(path);
    if (callee?.isFunction) callees.rowFor(callee).addToTotal(path);
  }
  return { callers: callers.rows, callees: callees.rows };
}
