// What the fleet is asked for: a time, filters and a grouping, none of which is the profile's.

import { api } from './api.js';
import { changeDetector, element, fill } from './dom.js';
import { LATEST, QUERY_FIELDS } from './query_bar.js';
import { patternFor } from './request.js';
import { state } from './url_state.js';

export const GROUP_LIMIT = 1000;
const LABEL_PREFIX = 'label:';
const PERIODS = ['1m', '5m', LATEST, '1h', '6h', '24h', '7d'];

/** Each is a filter, a key of `--by`, and a key of that report's rows. */
const FILTERS = QUERY_FIELDS.filter(({ isOfFleet }) => isOfFleet);

/** @typedef {{by: string, key: string, title: string, prefix: string}} Grouping */

/** @returns {Grouping | undefined} none for a row for each guest */
export function grouping() {
  const by = api.isOffline ? '' : state.get('fleet.by');
  const label = by.startsWith(LABEL_PREFIX) && by.slice(LABEL_PREFIX.length);
  const filter = FILTERS.find(({ key }) => key === by && key !== 'label');

  if (label) return { by, key: 'label', title: `Label ${label}`, prefix: `${label}=` };
  return filter && { by, key: filter.key, title: filter.title, prefix: '' };
}

/**
 * The filter that selects one group and no other. Filters on other labels stay in it.
 * @param {Grouping} groups
 * @param {string} value
 */
export function filterOfGroup({ prefix }, value) {
  const others = state
    .get('fleet.label')
    .split(',')
    .filter((term) => prefix && term.trim() && `${term.split('=')[0].trim()}=` !== prefix);

  return [...others, prefix + patternFor(value)].join(',');
}

/** @returns {Record<string, string>} */
export function filters() {
  const values = FILTERS.map(({ key }) => [key, state.get(`fleet.${key}`)]);

  return Object.fromEntries(values.filter(([, value]) => value && !api.isOffline));
}

export function isOfStore() {
  return api.source('')?.kind === 'store';
}

export function period() {
  return PERIODS.find((text) => text === state.get('fleet.period')) ?? LATEST;
}

/** @param {boolean} isLive whether the time ends now, or else with the store's last batch */
export function fleetQuery(isLive) {
  const [query, groups] = [new URLSearchParams(filters()), grouping()];

  if (isOfStore()) query.set(isLive ? 'since' : 'latest', period());
  if (groups) {
    query.set('by', groups.by);
    query.set('limit', `${GROUP_LIMIT}`);
  }
  return query;
}

/**
 * Whether a text has every word that is searched for.
 * @returns {(text: string) => boolean}
 */
export function searchTest() {
  const words = state
    .get('fleet.search')
    .toLowerCase()
    .replace(/\s*=\s*/g, '=')
    .split(/[\s,"']+/);

  return (text) => words.every((word) => text.toLowerCase().includes(word));
}

/**
 * @param {string} title
 * @param {HTMLElement[]} controls
 */
function field(title, ...controls) {
  return element('label', 'field', element('span', {}, title), ...controls);
}

export class FleetBar {
  #hasNewLabels = changeDetector();
  #by = element('select', {
    name: 'fleet.by',
    change: ({ target }) =>
      state.set({ 'fleet.by': target.value, 'fleet.sort': '', 'fleet.search': '' }),
  });
  #period = element(
    'select',
    { name: 'fleet.period', change: ({ target }) => state.set({ 'fleet.period': target.value }) },
    ...PERIODS.map((text) => new Option(text)),
  );
  #labels = element('datalist', { id: 'fleet-labels' });
  #filters = (api.isOffline ? [] : FILTERS).map(({ key, title }) => {
    const input = element('input', {
      name: `fleet.${key}`,
      list: key === 'label' && this.#labels.id,
      placeholder: 'any',
      autocomplete: 'off',
      spellcheck: 'false',
      change: ({ target }) => state.set({ [target.name]: target.value.trim() }),
    });

    return { input, label: field(title, input), hasNewValue: changeDetector() };
  });
  #search = element('input', {
    type: 'search',
    'aria-label': 'Search the fleet',
    spellcheck: 'false',
    input: ({ target }) => state.adjust({ 'fleet.search': target.value }),
  });
  #periodField = field('Last', this.#period);
  element = element(
    'div',
    'fleet-bar',
    this.#search,
    !api.isOffline && field('By', this.#by),
    this.#periodField,
    ...this.#filters.map(({ label }) => label),
    this.#labels,
  );

  /**
   * Leaves alone what is being typed or chosen, since this runs with every answer.
   * @param {string[]} labels each KEY=VALUE
   */
  update(labels) {
    const groups = grouping();

    if (this.#hasNewLabels(labels.join('\n'), groups?.by)) this.#offer(labels, groups);
    if (this.#period.value !== period()) this.#period.value = period();
    this.#periodField.hidden = !isOfStore();
    this.#search.placeholder = groups ? 'Find a group' : 'Find a guest or label';
    this.#search.value = state.get('fleet.search');
    for (const { input, hasNewValue } of this.#filters) {
      if (hasNewValue(state.get(input.name))) input.value = state.get(input.name);
    }
  }

  /**
   * @param {string[]} labels
   * @param {Grouping} [groups]
   */
  #offer(labels, groups) {
    const keys = new Set(labels.map((label) => label.split('=')[0]));

    if (groups?.prefix) keys.add(groups.prefix.slice(0, -1));
    fill(this.#labels, ...labels.slice(0, GROUP_LIMIT).map((label) => new Option(label)));
    fill(
      this.#by,
      new Option('Guest', ''),
      ...FILTERS.filter(({ key }) => key !== 'label').map(
        ({ key, title }) => new Option(title, key),
      ),
      ...[...keys]
        .slice(0, GROUP_LIMIT)
        .map((key) => new Option(`Label ${key}`, LABEL_PREFIX + key)),
    );
    this.#by.value = groups?.by ?? '';
  }
}
