// What to ask the server for: a source, and the filters that `virtprof report` has.

import { api } from './api.js';
import { Menu } from './controls.js';
import { changeDetector, element, fill } from './dom.js';
import { withDay, zoneName } from './format.js';
import { state } from './url_state.js';

/** @typedef {import('./profile.js').Profile} Profile */

/** Of a store, unless a time is asked for. */
export const LATEST = '15m';

export const EXIT_EVENT = 'vm-exits';

const CHOICES_OFFERED = 1000;
const TIME_KEYS = ['since', 'until'];
/** The others are on show only once they are asked for. */
const USUAL_KEYS = [...TIME_KEYS, 'guest'];
/** The state has each of these once, for both sides of a comparison. */
const FLAG_KEYS = ['native', 'no-kernel', 'exits'];

export const QUERY_FIELDS = [
  { key: 'since', title: 'Since', hint: 'the start' },
  { key: 'until', title: 'Until', hint: 'the end' },
  { key: 'guest', title: 'Guest' },
  { key: 'host', title: 'Host' },
  { key: 'label', title: 'Label', hint: 'key=value', isOfFleet: true },
  { key: 'service', title: 'Service', isOfFleet: true },
  { key: 'unit', title: 'Unit', isOfFleet: true },
  { key: 'container', title: 'Container', isOfFleet: true },
  { key: 'pod', title: 'Pod', isOfFleet: true },
  { key: 'user', title: 'User' },
  { key: 'role', title: 'Role' },
  { key: 'name', title: 'Process', isOfFleet: true },
  { key: 'function', title: 'Function' },
  { key: 'domain', title: 'Domain', hint: 'none' },
  { key: 'event', title: 'Event', hint: 'default' },
];

export const QUERY_KEYS = ['source', ...QUERY_FIELDS.map(({ key }) => key)];

/** @param {string} prefix of one side's keys in the state */
export function queryOf(prefix) {
  const keys = api.isOffline ? ['source'] : QUERY_KEYS;
  const query = new URLSearchParams(
    keys.map((key) => [key, state.get(prefix + key)]).filter(([, value]) => value),
  );

  if (api.isOffline) return query;
  if (
    api.source(state.get(`${prefix}source`))?.kind === 'store' &&
    !query.has('since') &&
    !query.has('until')
  ) {
    query.set('latest', LATEST);
  }
  if (query.get('since') === 'all') query.delete('since');
  for (const key of FLAG_KEYS) if (state.get(key)) query.set(key, '1');
  return query;
}

/**
 * @param {string} key
 * @param {Profile} profile
 */
function choicesFor(key, { summary, root, labelSets }) {
  const guests = () => summary.guests.map(({ name }) => name);
  /** @type {Record<string, () => string[]>} */
  const lists = {
    since: () => ['5m', '1h', '6h', '24h', '7d', 'all'],
    guest: guests,
    domain: guests,
    label: () =>
      summary.guests.flatMap(({ labels }) => Object.entries(labels).map((pair) => pair.join('='))),
    event: () => summary.event_totals?.map(({ event }) => event) ?? [],
    name: () => root.children.flatMap(({ children }) => children.map(({ name }) => name)),
  };

  return lists[key]?.() ?? labelSets.flatMap((labels) => labels[key] ?? []);
}

export class QueryBar {
  #source = new Menu('Source', (source) => this.#chooseSource(source));
  #more = new Menu('Add a filter', (key) => this.#reveal(key));
  #hasNewValues = changeDetector();
  #hasNewProfile = changeDetector();
  /** @type {number[] | undefined} the times that were last on show */
  #span;
  #fields;

  /** @param {string} prefix */
  constructor(prefix) {
    this.prefix = prefix;
    this.#fields = (api.isOffline ? [] : QUERY_FIELDS).map((field) => {
      const choices = element('datalist', { id: `choices-${prefix}${field.key}` });
      const input = element('input', {
        name: prefix + field.key,
        list: choices.id,
        autocomplete: 'off',
        spellcheck: 'false',
        change: ({ target }) => this.#enter(field.key, target.value.trim()),
      });
      const title = element('span', {}, field.title);

      return { ...field, input, choices, label: element('label', 'field', title, input, choices) };
    });
    this.element = element(
      'div',
      'query',
      this.#source.element,
      ...this.#fields.map(({ label }) => label),
      this.#more.element,
    );
  }

  /**
   * @param {string} key
   * @param {string} text
   */
  #enter(key, text) {
    const { prefix } = this;

    if (!TIME_KEYS.includes(key)) state.set({ [prefix + key]: text });
    else
      state.set({
        [prefix + key]: this.#span ? withDay(text, this.#span) : text,
        [`${prefix}range`]: '',
        [`${prefix}outer`]: '',
      });
  }

  /** @param {string} wanted */
  #reveal(wanted) {
    const field = this.#fields.find(({ key }) => key === wanted);

    this.#more.element.value = '';
    if (field) field.label.hidden = false;
    field?.input.focus();
  }

  /** @param {string} source */
  #chooseSource(source) {
    const cleared = [...QUERY_KEYS, 'range', 'lane', 'outer'].map((key) => [this.prefix + key, '']);

    state.set({ ...Object.fromEntries(cleared), [`${this.prefix}source`]: source, exits: '' });
  }

  /** @param {Profile | undefined} profile */
  update(profile) {
    const query = queryOf(this.prefix);
    const source = query.get('source') ?? '';
    const values = this.#fields.map(({ key }) => state.get(this.prefix + key));

    if (this.#hasNewProfile(profile) && profile) this.#offerChoices(profile);
    this.#source.show(
      api.sources
        .filter((each) => ['ready', 'cut_short'].includes(each.state) || each.id === source)
        .map(({ id, name }) => [id, name]),
      source,
    );
    if (!this.#hasNewValues(`${query}`, this.#span, ...values)) return;
    this.#fields.forEach(({ key, hint = 'any', input, label }, i) => {
      const zone = TIME_KEYS.includes(key) ? ` (${zoneName(this.#span?.[1] ?? Date.now())})` : '';

      // A profile that arrives must not take away what is being typed.
      if (input.defaultValue !== values[i]) input.value = input.defaultValue = values[i];
      input.placeholder =
        (key === 'since' && query.has('latest') ? `latest ${LATEST}` : hint) + zone;
      label.hidden = !values[i] && !USUAL_KEYS.includes(key) && input !== document.activeElement;
    });

    /** @type {import('./controls.js').Choice[]} */
    const others = this.#fields.flatMap(({ key, title }) =>
      USUAL_KEYS.includes(key) ? [] : [[key, title]],
    );

    this.#more.show([['', 'Add a filter'], ...others], '');
  }

  /** @param {Profile} profile */
  #offerChoices(profile) {
    const { start, end } = profile.summary;

    if (start && end) this.#span = [Date.parse(start), Date.parse(end)];
    for (const { key, choices } of this.#fields) {
      const values = [...new Set(choicesFor(key, profile))].slice(0, CHOICES_OFFERED);

      fill(choices, ...values.map((value) => new Option(value)));
    }
  }
}
