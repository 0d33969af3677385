// The columns of the fleet's tables: of guests, and of groups such as units.

import { button, element } from './dom.js';
import { filterOfGroup } from './fleet_query.js';
import { countText, durationText, shareText } from './format.js';
import {
  adviceFor,
  isSeenFromHost,
  labelsOf,
  platformOf,
  samplingOf,
  stealShareOf,
} from './guest_status.js';
import { RecordDialog } from './record_dialog.js';
import { rules } from './rules.js';
import { state } from './url_state.js';
import { meter } from './view_mode.js';

/** @typedef {import('./guest_status.js').GuestStatus} GuestStatus */
/** @typedef {import('./schema.js').GroupData} GroupData */
/** @typedef {import('./dom.js').Child} Child */
/** @typedef {(name: string, view?: 'host' | 'exits') => void} GuestOpener */

const TONES_BY_URGENCY = ['warning', 'idle', 'good'];

/**
 * @param {Child} first
 * @param {Child} second
 */
function twoLines(first, second) {
  return element('div', {}, element('div', {}, first), element('div', 'faint', second));
}

/**
 * @param {GuestStatus} status
 * @param {GuestOpener} open
 * @param {boolean} hasHostView whether the collector samples domains
 * @param {boolean} hasExits
 */
function guestCell(status, open, hasHostView, hasExits) {
  const { name, guest } = status;
  const link = (/** @type {string} */ text, /** @type {'host' | 'exits'} */ view) =>
    button(text, () => open(name, view), { class: 'link', 'aria-label': `${text} of ${name}` });

  return element(
    'div',
    {},
    twoLines(
      button(name, () => open(name), { class: 'link' }),
      labelsOf(status).join(' '),
    ),
    typeof guest?.host_run_ns === 'number' &&
      element(
        'div',
        'views',
        hasHostView && !isSeenFromHost(status) && link('Host’s view', 'host'),
        hasExits && link('Exits', 'exits'),
      ),
  );
}

/** @param {GuestStatus} status */
function stolenCell(status) {
  const share = stealShareOf(status);

  if (share === null) return element('span', 'faint', 'unknown');
  return twoLines(
    meter(shareText(share), share, share >= rules.notable_steal_share ? 'warning' : ''),
    status.guest?.stolen_share === null && 'by the host',
  );
}

/** @param {GuestStatus} status */
function recordCell({ name, agents }) {
  const isAllowed = agents.some((agent) => agent.allows_control);

  return (
    agents.length > 0 &&
    twoLines(
      button('Record…', () => new RecordDialog(name).ask(), {
        disabled: !isAllowed,
        'aria-label': `Record in ${name}`,
      }),
      !isAllowed &&
        element('span', {}, 'its agent lacks ', element('span', 'option', '--allow-control')),
    )
  );
}

/**
 * Where a row is too narrow for columns, each cell shows its own title.
 * @template Row
 * @param {import('./table.js').Column<Row>[]} columns
 * @returns {import('./table.js').Column<Row>[]}
 */
function titled(columns) {
  return columns.map((column) => ({
    ...column,
    cell: (row) =>
      element('div', { class: `cell-${column.key}`, 'data-title': column.title }, column.cell(row)),
  }));
}

/**
 * @param {GuestOpener} open
 * @param {{hasCollector: boolean, hasHostView: boolean, hasExits: boolean, isLoading: boolean}} fleet
 */
export function guestColumns(open, { hasCollector, hasHostView, hasExits, isLoading }) {
  /** @type {import('./table.js').Column<GuestStatus>[]} */
  const columns = [
    {
      key: 'guest',
      title: 'Guest',
      isText: true,
      value: ({ place }) => place,
      cell: (status) => guestCell(status, open, hasHostView, hasExits),
    },
    {
      key: 'health',
      title: 'Health',
      isText: true,
      value: ({ health }) => `${TONES_BY_URGENCY.indexOf(health.tone)}${health.text}`,
      cell: ({ health: { text, detail, tone } }) =>
        twoLines(element('span', `status ${tone}`, text), detail),
    },
    { key: 'platform', title: 'Platform', isText: true, value: platformOf, cell: platformOf },
    {
      key: 'sampler',
      title: 'Sampler',
      isText: true,
      value: (status) => samplingOf(status)?.sampler ?? '',
      cell: (status) => {
        const { sampler, reason } = samplingOf(status) ?? {};

        return twoLines(sampler, reason && `because ${reason}`);
      },
    },
    {
      key: 'cpus',
      title: 'CPUs used',
      value: ({ guest }) => guest?.used_cpus ?? -1,
      cell: ({ guest }) => (isLoading ? '…' : (guest?.used_cpus?.toFixed(2) ?? '–')),
    },
    {
      key: 'stolen',
      title: 'Stolen',
      value: (status) => stealShareOf(status) ?? -1,
      cell: (status) => (isLoading ? '…' : stolenCell(status)),
    },
    {
      key: 'advice',
      title: 'Advice',
      isText: true,
      value: (status) => -adviceFor(status).length,
      cell: (status) =>
        element('div', 'advice', ...adviceFor(status).map((text) => element('p', {}, text))),
    },
  ];

  if (hasCollector)
    columns.push({ key: 'record', title: '', isText: true, value: () => 0, cell: recordCell });
  return titled(columns);
}

/**
 * @param {import('./fleet_query.js').Grouping} groups
 * @param {GroupData} row
 * @returns {string | null} null for the samples that are in no group
 */
export function groupName({ key }, row) {
  return /** @type {Record<string, any>} */ (row)[key];
}

/**
 * @param {import('./fleet_query.js').Grouping} groups
 * @param {boolean} seesAllStolen whether every guest's samples tell steal time from used time
 * @param {(filter: Record<string, string>) => void} open
 */
export function groupColumns(groups, seesAllStolen, open) {
  const { key, title } = groups;
  const nameCell = (/** @type {string | null} */ name) =>
    name === null
      ? element('span', 'faint', 'none')
      : button(name, () => open({ [key]: filterOfGroup(groups, name) }), { class: 'link' });
  const showGuests = (/** @type {string} */ name) =>
    state.set({
      [`fleet.${key}`]: filterOfGroup(groups, name),
      'fleet.by': '',
      'fleet.sort': 'cpus',
      'fleet.search': '',
    });
  const guestsCell = (/** @type {string | null} */ name) =>
    name !== null &&
    button('Guests', () => showGuests(name), { 'aria-label': `Guests with ${name}` });
  /** @type {import('./table.js').Column<GroupData>[]} */
  const columns = [
    {
      key: 'group',
      title,
      isText: true,
      value: (row) => groupName(groups, row) ?? '',
      cell: (row) => nameCell(groupName(groups, row)),
    },
    {
      key: 'share',
      title: 'Share',
      value: ({ share }) => share,
      cell: ({ share }) => meter(shareText(share), share),
    },
    {
      key: 'used',
      title: 'Used',
      value: (row) => row.used_ns ?? row.events ?? 0,
      cell: ({ used_ns: time, events }) =>
        time === undefined ? `${countText(events ?? 0)} events` : durationText(time),
    },
    {
      key: 'stolen',
      title: 'Stolen',
      value: (row) => row.stolen_ns ?? -1,
      cell: ({ stolen_ns: time }) =>
        time || (time === 0 && seesAllStolen)
          ? `${seesAllStolen ? '' : '≥ '}${durationText(time)}`
          : element('span', 'faint', 'unknown'),
    },
    { key: 'guests', title: '', value: () => 0, cell: (row) => guestsCell(groupName(groups, row)) },
  ];

  return titled(columns);
}
