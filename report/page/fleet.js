// Every guest at a glance. Health is cheap and figures are not, so each is loaded at its own pace.

import { api, failureNotice } from './api.js';
import { changeDetector, element, fill, placeholder } from './dom.js';
import { groupColumns, groupName, guestColumns } from './fleet_columns.js';
import {
  filters,
  FleetBar,
  fleetQuery,
  GROUP_LIMIT,
  grouping,
  isOfStore,
  period,
  searchTest,
} from './fleet_query.js';
import { clockText, countText, sentenceText, spanText } from './format.js';
import { isSeenFromHost, labelsOf, platformOf, statusesOf } from './guest_status.js';
import { patch } from './patch.js';
import { Poll } from './poll.js';
import { escapeLanePart } from './profile.js';
import { EXIT_EVENT, LATEST } from './query_bar.js';
import { recordingBanners } from './recordings.js';
import { patternFor } from './request.js';
import { stat } from './summary.js';
import { Table } from './table.js';
import { state } from './url_state.js';

/** @typedef {import('./guest_status.js').GuestStatus} GuestStatus */
/** @typedef {import('./schema.js').FleetData} FleetData */
/** @typedef {import('./schema.js').GroupData} GroupData */
/** @typedef {import('./schema.js').SummaryData & {rows?: GroupData[]}} Figures */

const TICK = 500;
const HEALTH_INTERVAL = 2000;
const HEALTH_TIMEOUT = 10000;
const FIGURES_INTERVAL = 10000;
const NOTES_SHOWN = 3;

/** @returns {Promise<FleetData>} */
async function loadHealth() {
  if (api.isOffline)
    return { collector: null, agents: [], domains: [], stored: [], libvirt_trouble: null };

  const fleet = await api.call('api/fleet', {}, { signal: AbortSignal.timeout(HEALTH_TIMEOUT) });

  if (fleet.collector) await api.loadSources();
  return fleet;
}

/**
 * @param {string} subject
 * @param {Poll<any>} poll
 */
function troubleOf(subject, { value, failure, time, isStale }) {
  const cause = failure instanceof Error ? failure.message : 'waiting for the server';

  if (isStale) return `${subject} last loaded at ${clockText(time)}: ${cause}`;
  return !value && Boolean(failure) && `${subject} not loaded: ${cause}`;
}

/** @param {GuestStatus} status */
function searchedText(status) {
  const { name, health, stored } = status;

  return [name, ...labelsOf(status), health.text, platformOf(status), stored?.host].join('\n');
}

/**
 * A summary also names the guests in which no process passed the filters.
 * @param {GuestStatus} status
 */
function passesFilters({ guest }) {
  const keys = Object.keys(filters());

  return !keys.length || (guest && (guest.samples > 0 || keys.every((key) => key === 'label')));
}

/** @param {Figures} [figures] */
function seesAllStolen(figures) {
  return (
    figures?.stolen_source === 'ticks' &&
    figures.guests.every((guest) => !guest.samples || guest.stolen_share !== null)
  );
}

export class Fleet {
  /** @type {Poll<FleetData>} */
  #health = new Poll(() => this.update());
  /** @type {Poll<Figures>} */
  #figures = new Poll(() => this.update());
  /** @type {GuestStatus[]} */
  #statuses = [];
  #hadCollector = false;
  #hasNewStaleness = changeDetector();
  #hasNewView = changeDetector();
  #hasNewFailure = changeDetector();
  #actions = { sort: (/** @type {string} */ sort) => state.replace({ 'fleet.sort': sort }) };
  /** @type {Table<GuestStatus>} */
  #guests = new Table('Guests', this.#actions);
  /** @type {Table<GroupData>} */
  #groups = new Table('Groups', this.#actions);
  #bar = new FleetBar();
  #stats = element('dl', 'stats');
  #banners = element('div', { class: 'banners', role: 'status' });
  #body = element('div', 'panes');
  element = element(
    'section',
    'fleet',
    this.#bar.element,
    element('div', 'heading', this.#stats),
    this.#banners,
    this.#body,
  );

  constructor() {
    setInterval(() => this.#tick(), TICK);
    document.addEventListener('visibilitychange', () => this.#tick());
  }

  #tick() {
    if (!this.element.isConnected || document.hidden) return;
    this.#advance();
    if (this.#hasNewStaleness(this.#health.isStale, this.#figures.isStale)) this.update();
  }

  #isLive() {
    return Boolean(this.#health.value?.collector);
  }

  #advance() {
    const [query, { generation }] = [fleetQuery(this.#isLive()), api];

    this.#health.advance({
      question: '',
      generation,
      interval: isOfStore() ? HEALTH_INTERVAL : Infinity,
      load: loadHealth,
    });
    if (!this.#health.value) return;
    this.#figures.advance({
      question: `${query}`,
      generation,
      interval: isOfStore() ? FIGURES_INTERVAL : Infinity,
      load: () => (query.has('by') ? api.call('api/report', query) : api.summary(query)),
    });
  }

  update() {
    if (!this.element.isConnected) return;
    this.#advance();

    const [fleet, figures] = [this.#health.value, this.#figures.value];

    this.#hasNewStaleness(this.#health.isStale, this.#figures.isStale);
    this.#hadCollector ||= this.#isLive();
    this.#statuses = fleet ? statusesOf(fleet, this.#health.isStale, figures) : [];
    this.#bar.update([...new Set(this.#statuses.flatMap(labelsOf))].sort());
    this.element.classList.toggle('stale-figures', this.#figures.isStale);
    this.element.setAttribute('aria-busy', `${!figures && !this.#figures.failure}`);
    if (!fleet) {
      this.#showWait(this.#health.failure);
      return;
    }
    patch(this.#stats, ...this.#statsOf(fleet, figures));
    patch(this.#banners, ...this.#bannersOf(fleet, figures));
    this.#showRows(figures);
  }

  /**
   * @param {FleetData} fleet
   * @param {Figures} [figures]
   */
  #statsOf({ collector }, figures) {
    const listed = this.#statuses.filter(passesFilters);
    const count = (/** @type {(status: GuestStatus) => unknown} */ test) =>
      this.#health.isStale ? 'unknown' : countText(listed.filter(test).length);
    const isUnwell = (/** @type {GuestStatus} */ { health }) => health.tone === 'warning';
    const all = countText(this.#statuses.length);

    return [
      listed.length < this.#statuses.length
        ? stat('Guests', figures ? countText(listed.length) : '…', { detail: `of ${all}` })
        : stat('Guests', all),
      collector &&
        stat(
          'Connected',
          count(({ agents }) => agents.length),
        ),
      collector && stat('Unhealthy', count(isUnwell), { isWarning: listed.some(isUnwell) }),
      figures?.start &&
        figures.end &&
        stat('Figures from', spanText(Date.parse(figures.start), Date.parse(figures.end))),
      collector &&
        stat('Stored since its start', countText(collector.stored_samples), { detail: 'samples' }),
      collector && stat('Store', `${(collector.store_bytes / 2 ** 20).toFixed(1)} MiB`),
    ];
  }

  /**
   * @param {FleetData} fleet
   * @param {Figures} [figures]
   */
  #bannersOf({ collector, libvirt_trouble: libvirtTrouble }, figures) {
    const notes = figures?.notes.filter(({ guest }) => !guest).map(({ text }) => text) ?? [];
    const troubles = [
      troubleOf('health', this.#health),
      troubleOf('figures', this.#figures),
      !collector && this.#hadCollector && 'the collector has stopped, so no agent is heard',
      collector?.store_trouble,
      libvirtTrouble,
      figures?.rows?.length === GROUP_LIMIT &&
        `only the ${countText(GROUP_LIMIT)} largest groups are listed; a filter finds the others`,
      ...notes.slice(0, NOTES_SHOWN),
      notes.length > NOTES_SHOWN && `the profile has ${notes.length - NOTES_SHOWN} more warnings`,
    ];

    return [
      ...recordingBanners(() => this.update()),
      ...troubles.map((text) => text && element('div', 'banner', sentenceText(text))),
    ];
  }

  /** @param {unknown} failure */
  #showWait(failure) {
    const retry = () => {
      api.refresh();
      this.update();
    };

    if (this.#hasNewFailure(`${failure}`) || !this.#body.querySelector('.placeholder'))
      fill(
        this.#body,
        failure
          ? failureNotice('The fleet cannot be listed', failure, retry)
          : placeholder('Loading…'),
      );
  }

  /** @param {Figures} [figures] */
  #showRows(figures) {
    const [groups, isFound] = [grouping(), searchTest()];
    const canListGuests = !groups && !Object.keys(filters()).length && this.#statuses.length;

    if (!figures && !canListGuests) {
      this.#showWait(this.#figures.failure);
    } else if (!this.#statuses.length) {
      this.#hasNewFailure();
      patch(
        this.#body,
        placeholder(
          'No guests yet',
          'Start an agent in a guest, and it appears here:',
          element('code', {}, 'virtprof-agent stream --all --to ADDRESS'),
        ),
      );
    } else if (groups) {
      this.#showTable(this.#groups, {
        columns: groupColumns(groups, seesAllStolen(figures), (filter) => this.#open(filter)),
        rows: figures?.rows?.filter((row) => isFound(groupName(groups, row) ?? '')) ?? [],
        sort: state.get('fleet.sort') || 'share',
        emptyText: sentenceText(figures?.why_empty ?? 'no group matches'),
      });
    } else {
      this.#showTable(this.#guests, {
        columns: guestColumns((name, view) => this.#openGuest(name, view), {
          hasCollector: this.#isLive(),
          hasHostView: !api.isOffline && Boolean(figures?.left_out_host),
          hasExits: !api.isOffline && Boolean(figures?.has_exits),
          isLoading: !figures && !this.#figures.failure,
        }),
        rows: this.#statuses.filter((row) => passesFilters(row) && isFound(searchedText(row))),
        sort: state.get('fleet.sort') || 'guest',
        emptyText: 'No guest matches.',
      });
    }
  }

  /**
   * @template Row
   * @param {Table<Row>} table
   * @param {import('./table.js').Contents<Row>} contents
   */
  #showTable(table, contents) {
    const isNew = this.#hasNewView(location.hash) || !table.element.isConnected;

    if (!table.element.isConnected) fill(this.#body, table.element);
    if (isNew) table.show(contents);
    else table.refresh(contents);
  }

  /**
   * Opens the profile of what a row sums up.
   * @param {Record<string, string>} keys
   * @param {boolean} [endsWithAgent] its last minutes are wanted, whenever they were
   */
  #open(keys, endsWithAgent = false) {
    const start = this.#isLive() ? period() : (this.#figures.value?.start ?? '');
    const isUsual = !isOfStore() || (period() === LATEST && (endsWithAgent || !this.#isLive()));

    state.open({ ...filters(), ...keys, since: isUsual ? '' : start });
  }

  /** @type {import('./fleet_columns.js').GuestOpener} */
  #openGuest(name, view) {
    const [guest, status] = [patternFor(name), this.#statuses.find((row) => row.name === name)];
    const insideOnly = { service: '', unit: '', container: '', pod: '', name: '' };

    if (api.isOffline) state.open({ lane: escapeLanePart(name) });
    else if (view === 'host') this.#open({ ...insideOnly, guest, domain: guest });
    else if (view === 'exits') this.#open({ ...insideOnly, guest, event: EXIT_EVENT });
    else this.#open({ guest }, status && !isSeenFromHost(status));
  }
}
