// Every guest at a glance.

import { adviceFor, healthOf, stealShareOf } from './guest_status.js';
import { api, failureNotice } from './api.js';
import { button, changeDetector, element, fill, placeholder } from './dom.js';
import { countText, sentenceText, shareText, spanText } from './format.js';
import { meter } from './view_mode.js';
import { LATEST, queryOf } from './query_bar.js';
import { RecordDialog } from './record_dialog.js';
import { state } from './url_state.js';
import { rules } from './rules.js';
import { stat } from './summary.js';
import { Table } from './table.js';

/** @typedef {import('./guest_status.js').GuestStatus} GuestStatus */
/** @typedef {import('./schema.js').FleetData} FleetData */
/** @typedef {import('./schema.js').SummaryData} SummaryData */
/** @typedef {import('./dom.js').Child} Child */

const REFRESH_INTERVAL = 10000;

/**
 * @param {SummaryData} summary
 * @param {FleetData} fleet
 */
function statusesOf({ guests, findings }, { agents, domains, stored }) {
  /** @type {Map<string, GuestStatus>} */
  const statuses = new Map();
  const merge = (/** @type {GuestStatus} */ known) =>
    statuses.set(known.name, { ...statuses.get(known.name), ...known });

  for (const guest of guests) merge({ name: guest.name, guest });
  for (const entry of stored) merge({ name: entry.name, stored: entry });
  for (const agent of agents) merge({ name: agent.name, agent });
  for (const domain of domains) merge({ name: domain.name, domain });
  for (const { guest, text } of findings) merge({ name: guest, finding: text });
  return [...statuses.values()].sort((a, b) =>
    a.name.localeCompare(b.name, 'en', { numeric: true }),
  );
}

/**
 * @param {Child} first
 * @param {Child} second
 */
function twoLines(first, second) {
  return element('div', {}, element('div', {}, first), element('div', 'faint', second));
}

/** @param {GuestStatus} status */
function guestCell({ name, guest }) {
  const labels = Object.entries(guest?.labels ?? {})
    .map((pair) => pair.join('='))
    .join(' ');
  const show = () =>
    state.set({
      view: '',
      range: '',
      zoom: '',
      ...(api.isOffline ? { lane: name } : { guest: name, lane: '' }),
    });

  return twoLines(button(name, show, { class: 'link' }), labels);
}

/** @param {GuestStatus} status */
function stolenCell(status) {
  const share = stealShareOf(status);

  return share === null
    ? element('span', 'faint', 'unknown')
    : meter(shareText(share), share, share >= rules.notable_steal_share ? 'warning' : '');
}

/** @param {GuestStatus} status */
function recordCell({ name, agent }) {
  const title = agent?.allows_control ? '' : 'Its agent was started without --allow-control';

  return (
    agent &&
    button('Record…', () => new RecordDialog(name).ask(), {
      disabled: !agent.allows_control,
      title,
    })
  );
}

/**
 * @param {boolean} hasCollector
 * @returns {import('./table.js').Column<GuestStatus>[]}
 */
function fleetColumns(hasCollector) {
  const platform = (/** @type {GuestStatus} */ { agent, guest }) =>
    agent?.platform || guest?.platform || '';
  const sampling = (/** @type {GuestStatus} */ { agent, guest }) =>
    agent?.sampler ? agent : guest;
  const cpus = (/** @type {GuestStatus} */ { guest }) =>
    guest?.covered_ns && guest.used_ns !== null ? guest.used_ns / guest.covered_ns : -1;

  return [
    { key: 'guest', title: 'Guest', width: 170, isText: true, value: () => '', cell: guestCell },
    {
      key: 'health',
      title: 'Health',
      width: 180,
      isText: true,
      value: (status) => healthOf(status, hasCollector).text,
      cell: (status) => {
        const { text, detail, tone } = healthOf(status, hasCollector);

        return twoLines(element('span', `status ${tone}`, text), detail);
      },
    },
    {
      key: 'platform',
      title: 'Platform',
      width: 200,
      isText: true,
      value: platform,
      cell: platform,
    },
    {
      key: 'sampler',
      title: 'Sampler',
      width: 200,
      isText: true,
      value: (status) => sampling(status)?.sampler ?? '',
      cell: (status) =>
        twoLines(
          sampling(status)?.sampler,
          sampling(status)?.reason && `because ${sampling(status)?.reason}`,
        ),
    },
    {
      key: 'cpus',
      title: 'CPUs used',
      width: 96,
      value: cpus,
      cell: (status) => (cpus(status) < 0 ? '–' : cpus(status).toFixed(2)),
    },
    {
      key: 'stolen',
      title: 'Stolen',
      width: 120,
      value: (status) => stealShareOf(status) ?? -1,
      cell: stolenCell,
    },
    {
      key: 'advice',
      title: 'Advice',
      isText: true,
      value: (status) => -adviceFor(status).length,
      cell: (status) =>
        element('div', 'advice', ...adviceFor(status).map((text) => element('p', {}, text))),
    },
    ...(hasCollector
      ? [{ key: 'record', title: '', width: 104, value: () => 0, cell: recordCell }]
      : []),
  ];
}

export class Fleet {
  /** @type {[SummaryData, FleetData] | undefined} */
  #known;
  #isLoading = false;
  #hasNewQuery = changeDetector();
  /** @type {Table<GuestStatus>} */
  #table = new Table('Guests', { sort: (sort) => state.replace({ 'fleet.sort': sort }) });
  #stats = element('dl', 'stats');
  #banners = element('div', 'banners');
  #body = element('div', 'panes', placeholder('Loading…'));
  #search = element('input', {
    type: 'search',
    placeholder: 'Find a guest',
    'aria-label': 'Find a guest',
    input: ({ target }) => state.replace({ 'fleet.search': target.value }),
  });
  element = element(
    'section',
    'fleet',
    element('div', 'heading', this.#stats, this.#search),
    this.#banners,
    this.#body,
  );

  constructor() {
    setInterval(() => {
      // Rows are not replaced under someone who is using the keyboard in them.
      const isWatched =
        this.element.isConnected &&
        !document.hidden &&
        !this.#table.element.querySelector(':focus-visible');

      if (isWatched && this.#known?.[1].collector && !this.#isLoading) this.#load();
    }, REFRESH_INTERVAL);
  }

  update() {
    if (this.#hasNewQuery(`${this.#query()}`, api.generation)) this.#load();
    this.#search.value = state.get('fleet.search');
    if (this.#known) this.#show(...this.#known);
  }

  /** Every guest of the main source, in the time that the profile shows of it. */
  #query() {
    const query = queryOf('');

    if (query.has('source')) return new URLSearchParams({ latest: LATEST });
    for (const key of ['guest', 'name']) query.delete(key);
    return query;
  }

  async #load() {
    const fleet = api.isOffline
      ? { collector: null, agents: [], domains: [], stored: [] }
      : api.call('api/fleet');

    this.#isLoading = true;
    try {
      this.#known = await Promise.all([api.summary(this.#query()), fleet]);
      this.update();
    } catch (failure) {
      fill(
        this.#body,
        failureNotice('The guests cannot be listed', failure, () => this.#load()),
      );
    } finally {
      this.#isLoading = false;
    }
  }

  /**
   * @param {SummaryData} summary
   * @param {FleetData} fleet
   */
  #show(summary, fleet) {
    const [statuses, { collector }] = [statusesOf(summary, fleet), fleet];
    const search = state.get('fleet.search').toLowerCase();

    fill(
      this.#stats,
      stat('Guests', countText(statuses.length)),
      collector && stat('Connected', countText(fleet.agents.length)),
      summary.start &&
        summary.end &&
        stat('Figures from', spanText(Date.parse(summary.start), Date.parse(summary.end))),
      collector &&
        stat('Stored since its start', countText(collector.stored_samples), { detail: 'samples' }),
      collector && stat('Store', `${(collector.store_bytes / 2 ** 20).toFixed(1)} MiB`),
    );
    fill(
      this.#banners,
      ...[collector?.store_trouble, fleet.libvirt_trouble].map(
        (trouble) => trouble && element('div', 'banner', sentenceText(trouble)),
      ),
    );
    if (!statuses.length) {
      fill(
        this.#body,
        placeholder(
          'No guests yet',
          'Start an agent in a guest, and it appears here:',
          element('code', {}, 'virtprof-agent stream --all --to ADDRESS'),
        ),
      );
      return;
    }
    if (!this.#table.element.isConnected) fill(this.#body, this.#table.element);
    this.#table.show({
      columns: fleetColumns(Boolean(collector)),
      rows: statuses.filter(({ name, guest }) =>
        [name, ...Object.values(guest?.labels ?? {})].join(' ').toLowerCase().includes(search),
      ),
      sort: state.get('fleet.sort') || 'guest',
      emptyText: 'No guest matches.',
    });
  }
}
