// Tables whose rows are `report`'s own, for what is selected: source lines, locks, wakers, domains.

import { api } from './api.js';
import { changeDetector, element, fill } from './dom.js';
import { countText, durationText, pluralText, sentenceText, shareText } from './format.js';
import { isNarrowed } from './profile.js';
import { RemoteReport } from './remote_report.js';
import { patternFor, reportQuery } from './request.js';
import { rules } from './rules.js';
import { Table } from './table.js';
import { state } from './url_state.js';
import { meter } from './view_mode.js';

/** @typedef {import('./request.js').Shown} Shown */
/** @typedef {import('./flame_graph.js').FlameView} FlameView */
/** @typedef {import('./schema.js').ReportRow} Row */
/** @typedef {import('./table.js').Column<Row>} Column */

const LINES_AT_A_TIME = 40;
const WAITS_LISTED = 200;
const PARTIES_LISTED = 3;
const ZOOM_REMARK = 'These figures are of the whole selection, and not only of the zoomed frame.';

/**
 * The rows keep the report's order.
 * @param {Table<Row>} table
 * @param {Row[]} rows
 * @param {Omit<Column, 'key' | 'value'>[]} columns
 * @param {string} emptyText
 */
function showRows(table, rows, columns, emptyText) {
  table.show({
    columns: columns.map((column) => ({ ...column, key: column.title, value: () => 0 })),
    rows,
    sort: '',
    emptyText,
  });
}

/** @param {(string | false | undefined)[]} texts */
function remarks(...texts) {
  return texts.map((text) => text && element('p', 'remark', sentenceText(text)));
}

/**
 * The weight that its share is of.
 * @param {Row} row
 * @param {import('./rules.js').ViewKey} view
 * @param {string} [prefix]
 */
function weightText(row, view, prefix = '') {
  const keys = view === 'on_cpu' ? ['used', 'exit'] : ['used', 'stolen', 'blocked', 'runnable'];
  const time = keys.reduce((sum, key) => sum + (row[`${prefix}${key}_ns`] ?? 0), 0);
  const events = row[`${prefix}events`];

  return events ? countText(events) : time ? durationText(time) : '';
}

/** @param {number} share */
function shareCell(share) {
  return share ? meter(shareText(share), share) : '';
}

/**
 * Puts a heading where the file changes, and a mark where lines were left out.
 * @param {Row[]} lines
 */
function withBreaks(lines) {
  return lines.flatMap((row, i) => {
    const last = lines[i - 1];

    if (last?.file !== row.file || last.line > row.line)
      return [{ heading: row.source_path ?? row.file ?? 'The file is not known' }, row];
    return row.line > last.line + 1 && row.text !== null ? [{ heading: '…' }, row] : [row];
  });
}

export class SourceTable {
  #report = new RemoteReport('The source');
  /** @type {Table<Row>} */
  #table = new Table('Lines', {});
  #hint = element('p', 'hint', 'Select a function, in the flame graph or under Functions.');
  #element = element('div', 'listing');
  #hasNewRows = changeDetector();

  /**
   * @param {Shown} shown
   * @param {FlameView} view
   */
  show(shown, { selected, zoomed }) {
    if (!selected) return this.#hint;

    const report = this.#report.get(reportQuery(shown, { annotate: patternFor(selected.name) }));

    if (report instanceof HTMLElement) return report;
    if (!this.#hasNewRows(report, selected, zoomed)) return this.#element;

    const lines = report.rows.filter(
      (row) => row.function === selected.name && row.module === selected.module,
    );
    const rows = withBreaks(lines);
    const [hottest] = [...lines].sort((a, b) => b.share - a.share || b.total_share - a.total_share);
    const total = lines.reduce((sum, row) => sum + row.total_samples, 0);
    const inZoom = zoomed.hotspots.find(({ symbol }) => symbol === selected)?.total;
    const hasOtherCalls = zoomed.parent && inZoom && total > inZoom.mainCount + inZoom.otherCount;

    fill(
      this.#element,
      ...remarks(...(report.source_warnings ?? []), hasOtherCalls && ZOOM_REMARK),
      this.#table.element,
    );
    this.#table.rowsAtATime = Math.max(rows.indexOf(hottest), 0) + LINES_AT_A_TIME;
    showRows(
      this.#table,
      rows,
      [
        { title: 'Self', width: 116, cell: (row) => shareCell(row.share) },
        { title: 'Total', width: 116, needs: 'small', cell: (row) => shareCell(row.total_share) },
        { title: 'Itself', width: 84, needs: 'medium', cell: (row) => weightText(row, shown.view) },
        {
          title: 'With calls',
          width: 90,
          needs: 'medium',
          cell: (row) => weightText(row, shown.view, 'total_'),
        },
        {
          title: 'Line',
          width: 64,
          cell: ({ line }) => element('span', 'faint', line && `${line}`),
        },
        {
          title: `Source of ${selected.name}`,
          isText: true,
          cell: ({ heading, text }) =>
            heading ? element('span', 'faint', heading) : element('pre', {}, text),
        },
      ],
      'It has no lines in this selection.',
    );
    // Only once it is on the page can it be scrolled.
    queueMicrotask(() => this.#table.select(hottest));
    return this.#element;
  }
}

/**
 * @param {string} role
 * @param {Row} party
 */
function partyOf(role, party) {
  const threads =
    party.threads === 1 ? `TID ${party.tids[0]}` : pluralText(party.threads, 'thread');
  const owner =
    party.process && !party[role]?.startsWith(party.process) ? ` of ${party.process}` : '';

  return element(
    'p',
    {},
    element('strong', {}, `${sentenceText(role).slice(0, -1)} ${shareText(party.share)} `),
    `${party[role] ?? '[unknown]'}${owner}${party.threads ? ` (${threads})` : ''}`,
    element('span', 'faint', [...party.stack].reverse().join(' < ')),
  );
}

export class WaitTable {
  #report = new RemoteReport('The waits');
  #parties = element('aside', 'calls parties');
  #listing = element('div', 'listing');
  #element = element('div', 'functions', this.#listing, this.#parties);
  #hasNewRows = changeDetector();
  #table;

  /**
   * @param {string} by
   * @param {string} title
   */
  constructor(by, title) {
    this.by = by;
    this.title = title;
    /** @type {Table<Row>} */
    this.#table = new Table(`${title}s`, {
      choose: (row) => state.adjust({ wait: row[by] ?? '' }),
      followsKeys: true,
    });
  }

  /**
   * @param {Shown} shown
   * @param {FlameView} view
   */
  show({ current }, { zoomed }) {
    const options = { by: this.by, limit: `${WAITS_LISTED}` };
    const report = this.#report.get(reportQuery({ current, view: 'off_cpu' }, options));

    if (report instanceof HTMLElement) return report;
    if (this.#hasNewRows(report, zoomed)) {
      const isCut = report.rows.length === WAITS_LISTED;

      fill(
        this.#listing,
        ...remarks(zoomed.parent && ZOOM_REMARK, isCut && `These are the first ${WAITS_LISTED}`),
        this.#table.element,
      );
      this.#showRows(report.rows);
    }

    const chosen = report.rows.find((row) => row[this.by] === state.get('wait')) ?? report.rows[0];

    this.#table.select(chosen);
    fill(
      this.#parties,
      ...['waiter', 'holder', 'waker'].flatMap((role) =>
        (chosen?.[`${role}s`] ?? [])
          .slice(0, PARTIES_LISTED)
          .map((/** @type {Row} */ party) => partyOf(role, party)),
      ),
    );
    return this.#element;
  }

  /** @param {Row[]} rows */
  #showRows(rows) {
    showRows(
      this.#table,
      rows,
      [
        { title: 'Share', width: 116, cell: (row) => shareCell(row.share) },
        { title: 'Blocked', width: 84, needs: 'small', cell: (row) => weightText(row, 'off_cpu') },
        {
          title: 'Kind',
          width: 170,
          needs: 'medium',
          isText: true,
          cell: ({ kind, contention }) =>
            element(
              'span',
              contention ? 'warning' : 'faint',
              [kind, contention && 'contended'].filter(Boolean).join(', '),
            ),
        },
        { title: this.title, isText: true, cell: (row) => row[this.by] ?? `(no ${this.by})` },
      ],
      'Nothing was blocked in this selection.',
    );
  }
}

export class DomainTable {
  #report = new RemoteReport("The domains' time");
  /** @type {Table<Row>} */
  #table = new Table('Domains', {});
  #element = element('div', 'listing');
  #hasNewRows = changeDetector();

  /** @param {Shown} shown */
  show({ current }) {
    const report =
      api.isOffline || !isNarrowed(current)
        ? current.profile.summary
        : this.#report.get(reportQuery({ current, view: 'on_cpu' }, { by: 'domain' }));

    if (report instanceof HTMLElement) return report;
    if (!this.#hasNewRows(report, current)) return this.#element;

    const parts = rules.domain_parts.filter(({ key }) => report.domains.some((row) => row[key]));
    const isOfWholeFile = api.isOffline && isNarrowed(current);

    fill(
      this.#element,
      ...remarks(isOfWholeFile && 'These figures are of the whole file, and not of the selection'),
      this.#table.element,
    );
    showRows(
      this.#table,
      report.domains,
      [
        { title: 'Domain', width: 200, isText: true, cell: ({ name }) => name },
        ...parts.map(({ key, title }) => ({
          title,
          width: 110,
          cell: (/** @type {Row} */ row) => (row[key] ? durationText(row[key]) : '–'),
        })),
      ],
      'The host sampled no domain in this selection.',
    );
    return this.#element;
  }
}
