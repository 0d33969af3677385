// The page's small dialogs: keys and exports.

import { api } from './api.js';
import { element, showDialog } from './dom.js';
import { queryOf } from './query_bar.js';
import { state } from './url_state.js';

const KEY_HELP = [
  ['1 2 3', 'Profile, Compare, Fleet'],
  ['/', 'Search functions; /text/ is a regular expression'],
  ['i', 'Invert the flame graph'],
  ['w', 'Switch between time on and off the CPU'],
  ['t', 'Switch between light and dark'],
  ['r', 'Load the latest samples'],
  ['Esc', 'Clear the search, then the zoom, then the selection'],
  ['Tab', 'Go to the timeline, the flame graph or a table'],
  ['← ↑ → ↓', 'Move there; with Shift, change the length of the range'],
  ['Enter', 'Zoom to a frame, or go to a caller or callee'],
];

const EXPORTS = [
  ['html', 'html', 'This page, as one file that needs no server'],
  ['svg', 'svg', 'The flame graph alone'],
  ['vprof', 'vprof', 'A recording, for virtprof'],
  ['pprof', 'pb.gz', 'For go tool pprof and Pyroscope'],
  ['otlp', 'otlp', 'For OpenTelemetry'],
  ['perf-script', 'txt', 'For the Firefox Profiler'],
  ['folded', 'folded', 'For speedscope and flamegraph.pl'],
  ['csv', 'csv', 'For spreadsheets'],
  ['json', 'json', 'For scripts'],
];

/** @param {import('./dom.js').Child[][]} rows */
function glossary(rows) {
  return element(
    'dl',
    'glossary',
    ...rows.flatMap(([term, meaning]) => [element('dt', {}, term), element('dd', {}, meaning)]),
  );
}

export function showKeys() {
  const caps = (/** @type {string} */ keys) =>
    element('span', {}, ...keys.split(' ').map((key) => element('kbd', {}, key)));

  showDialog('Keys', glossary(KEY_HELP.map(([keys, meaning]) => [caps(keys), meaning])));
}

export function showExports() {
  const link = (
    /** @type {string} */ text,
    /** @type {string} */ href,
    /** @type {string} */ extension,
  ) => element('a', { href, download: `profile.${extension}` }, text);
  const query = `${queryOf('')}&off-cpu=${state.get('off-cpu') ? 1 : 0}`;
  const rows = EXPORTS.map(([format, extension, use]) => [
    link(format, `api/report?format=${format}&${query}`, extension),
    use,
  ]);
  const source = state.get('source');

  if (api.source(source)?.kind === 'ordered')
    rows[EXPORTS.findIndex(([format]) => format === 'vprof')] = [
      link('vprof', `api/recording?source=${encodeURIComponent(source)}`, 'vprof'),
      'The recording itself',
    ];
  showDialog('Export all that is loaded', glossary(rows));
}
