// What is shown, as a request to the server. Exports and the server's tables all come from here,
// so they hold the samples on the page and no others.

import { addBase } from './api.js';
import { hasRange, laneParts } from './profile.js';

/** @typedef {import('./profile.js').Selection} Selection */

/**
 * @typedef {object} Shown
 * @property {Selection} current
 * @property {Selection} [base]
 * @property {import('./rules.js').ViewKey} view
 * @property {import('./comparison.js').Measure} [measure] with a base
 */

/** The keys of --by whose tables are of blocked time, whatever the flame graph shows. */
export const WAIT_KEYS = ['lock', 'waker'];

/**
 * @param {(key: string) => string | undefined} get reads a key of the state
 * @returns {import('./rules.js').ViewKey}
 */
export function viewAsked(get) {
  return get('wall') ? 'wall' : get('off-cpu') ? 'off_cpu' : 'on_cpu';
}

/**
 * The shell pattern for just this name. The server wrote a byte that is not text as \xNN.
 * @param {string} name
 */
export function patternFor(name) {
  return name.replace(/\\x[0-9a-f]{2}|[*?[\]\\]/gi, (found) =>
    found.length > 1 ? '?' : `\\${found}`,
  );
}

/**
 * Times such as "10m" are replaced by what they meant when the profile was loaded, and a source
 * that is still growing is read only as far as it had come.
 * @param {Selection} selection
 */
export function selectionQuery(selection) {
  const { profile, series, steps } = selection;
  const { context, summary } = profile;
  const { guest, process, pid, tid } = laneParts(series.key);
  const isGrowing = context.is_stored || summary.may_lack_samples;
  const query = new URLSearchParams(profile.query);
  const parameters = {
    since: context.since,
    until: context.until,
    'ended-by': isGrowing && summary.end && `${Date.parse(summary.end) + 1}`,
    range: hasRange(selection) && profile.rangeOf(steps),
    guest: patternFor(guest),
    name: patternFor(process),
    pid: Number(pid) && pid,
    thread: tid === '0' ? patternFor(series.name) : tid,
  };

  query.delete('latest');
  for (const [key, value] of Object.entries(parameters)) if (value) query.set(key, value);
  return query;
}

/**
 * For /api/report.
 * @param {Shown} shown
 * @param {Record<string, string>} options
 */
export function reportQuery({ current, base, view, measure }, options) {
  const query = selectionQuery(current);

  if (view !== 'on_cpu') query.set(view === 'wall' ? 'wall' : 'off-cpu', '1');
  if (base && measure) {
    query.set('compare', measure);
    addBase(query, selectionQuery(base));
  }
  for (const [key, value] of Object.entries(options)) query.set(key, value);
  return query;
}
