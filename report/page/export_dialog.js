// Downloads of what is shown.

import { api, failureText } from './api.js';
import { element, fill, showDialog } from './dom.js';
import { countText, pluralText } from './format.js';
import { WAIT_KEYS, reportQuery, selectionQuery } from './request.js';
import { selectionText } from './summary.js';
import { totalsOf } from './totals.js';
import { state } from './url_state.js';

/** @typedef {import('./request.js').Shown} Shown */

const FORMATS = [
  { name: 'html', compares: true, use: 'This page, as one file that needs no server' },
  { name: 'svg', compares: true, use: 'The flame graph alone' },
  { name: 'csv', compares: true, hasRows: true, use: 'For spreadsheets' },
  { name: 'json', compares: true, hasRows: true, use: 'For scripts' },
  { name: 'vprof', use: 'A recording, for virtprof' },
  { name: 'pprof', extension: 'pb.gz', use: 'For go tool pprof and Pyroscope' },
  { name: 'otlp', use: 'For OpenTelemetry' },
  { name: 'perf-script', extension: 'txt', use: 'For the Firefox Profiler' },
  { name: 'folded', use: 'For speedscope and flamegraph.pl' },
];
const VIEW_NAMES = { on_cpu: '', off_cpu: 'Time off the CPU.', wall: 'Wall time.' };
/** In milliseconds, for the browser to have started on a download. */
const URL_LIFETIME = 60000;

/**
 * @param {URLSearchParams} query
 * @param {(typeof FORMATS)[0]} format
 * @param {HTMLElement} status
 */
async function download(query, format, status) {
  const name = `${query.has('base.source') ? 'comparison' : 'profile'}.${format.extension ?? format.name}`;

  fill(status, `Making ${name}…`);
  try {
    const href = URL.createObjectURL(await api.file('api/report', query));

    element('a', { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), URL_LIFETIME);
    fill(status, `${name} was downloaded.`);
  } catch (failure) {
    const text = `${name} could not be made. ${failureText(failure)}`;

    fill(status, element('span', 'warning', text));
    if (!status.isConnected) showDialog('The export failed', status);
  }
}

/**
 * Only a script can send the page's key, so a link that is opened in a new tab leads to the page,
 * which then calls this.
 * @param {URLSearchParams} query
 */
export function followExportLink(query) {
  const format = FORMATS.find(({ name }) => name === query.get('format'));
  const status = element('p', { role: 'status' });

  showDialog('Export', status);
  if (format) download(query, format, status);
  else fill(status, element('span', 'warning', 'This link names no format. Use Export again.'));
}

/**
 * @param {Shown} shown
 * @param {typeof FORMATS} formats
 * @param {string} by the key of the table that is shown
 * @param {HTMLElement} status
 */
function linksOf(shown, formats, by, status) {
  const rows = formats.flatMap((format) => {
    const { name, hasRows, use } = format;
    const view = hasRows && WAIT_KEYS.includes(by) ? 'off_cpu' : shown.view;
    const query = reportQuery(
      { ...shown, view },
      {
        format: name,
        ...(hasRows && by ? { by } : {}),
        ...(state.get('view') === 'compare' ? { 'no-inline': '1' } : {}),
      },
    );
    const click = (/** @type {MouseEvent} */ event) => {
      event.preventDefault();
      download(query, format, status);
    };

    return [
      element(
        'dt',
        {},
        element('a', { href: state.linkWith({ export: `${query}` }), click }, name),
      ),
      element('dd', {}, use),
    ];
  });

  return element('dl', 'glossary', ...rows);
}

/**
 * An agent's backlog may have been stored since the page was loaded, or old batches pruned.
 * @param {import('./profile.js').Selection} selection
 * @param {string} title
 */
function describe(selection, title) {
  const { count } = totalsOf(selection, 'on_cpu');
  const line = element('p', 'exported', element('strong', {}, title), selectionText(selection));
  const check = (/** @type {import('./schema.js').SummaryData} */ { samples }) => {
    const text = `The source now has ${pluralText(samples, 'sample')} there, and the page ${countText(count)}. Refresh shows what an export would hold.`;

    if (samples !== count) line.append(element('span', 'warning', text));
    line.setAttribute('aria-busy', 'false');
  };

  // If the server is gone, the download fails too, and says so.
  api.call('api/summary', selectionQuery(selection)).then(check, () => {});
  return line;
}

/**
 * @param {Shown} shown
 * @param {string} by the key of the table that is shown; empty for that of functions
 */
export function showExports(shown, by) {
  const { current, base, view } = shown;
  const status = element('p', { role: 'status' });
  const links = (/** @type {Shown} */ some, /** @type {typeof FORMATS} */ formats) =>
    linksOf(some, formats, by, status);
  const [paired, single] = [true, false].map((wanted) =>
    FORMATS.filter(({ compares = false }) => compares === wanted),
  );
  const isZoomed = state.get('zoom') || state.get('search');
  const remark = `${VIEW_NAMES[view]} ${isZoomed ? 'A zoomed frame or a search does not narrow an export.' : ''}`;

  showDialog(
    'Export',
    element(
      'div',
      'exports',
      base && describe(base, 'Base'),
      describe(current, base ? 'Current' : ''),
      remark.trim() && element('p', 'faint', remark),
      links(shown, base ? paired : FORMATS),
      base && element('p', 'faint', 'These have no place for a base, and hold the current side:'),
      base && links({ current, view }, single),
      status,
    ),
  );
}
