// Steps from one range of time to another, as changes to the state.

import { api } from './api.js';
import { exactTimeText } from './format.js';
import { QUERY_KEYS } from './query_bar.js';
import { state } from './url_state.js';

/**
 * A side's `outer` holds the Since and Until that each zoom left, the last one first.
 * @param {string} prefix
 * @returns {string[]}
 */
function outerBounds(prefix) {
  return state.get(`${prefix}outer`).split('|');
}

/**
 * @param {string} prefix
 * @param {number[]} range
 */
export function boundsOf(prefix, [start, end]) {
  return { [`${prefix}since`]: exactTimeText(start), [`${prefix}until`]: exactTimeText(end) };
}

/**
 * @param {string} prefix
 * @param {number[]} range
 */
export function zoomIn(prefix, range) {
  const left = ['since', 'until', 'outer'].map((key) => state.get(prefix + key));

  state.set({
    ...boundsOf(prefix, range),
    [`${prefix}range`]: '',
    [`${prefix}outer`]: left.join('|'),
  });
}

/** @param {string} prefix */
export function zoomOut(prefix) {
  const [since, until, ...outer] = outerBounds(prefix);

  state.set({
    [`${prefix}since`]: since,
    [`${prefix}until`]: until ?? '',
    [`${prefix}outer`]: outer.join('|'),
  });
}

/**
 * Whether the source may have anything before that time.
 * @param {import('./profile.js').Profile} profile
 * @param {number} time
 */
export function hasTimeBefore({ summary, context }, time) {
  return time > Date.parse(summary.start ?? '') || (!api.isOffline && Boolean(context.since));
}

/**
 * Compares a range with the one of the same length that ends where it starts.
 * @param {import('./profile.js').Profile} profile
 * @param {string} lane
 * @param {number[]} range
 */
export function compareWithBefore(profile, lane, range) {
  const [start, end] = profile.stepsOf(range.join('-')).map((step) => profile.timeOf(step));
  const before = [2 * start - end, start];
  const isLoaded = api.isOffline || !(Date.parse(profile.context.since ?? '') > before[0]);

  state.set({
    ...Object.fromEntries([...QUERY_KEYS, 'outer'].map((key) => [`base.${key}`, state.get(key)])),
    ...(isLoaded ? {} : boundsOf('base.', before)),
    view: 'compare',
    lane,
    range: `${start}-${end}`,
    'base.lane': lane,
    'base.range': before.join('-'),
    zoom: '',
  });
}
