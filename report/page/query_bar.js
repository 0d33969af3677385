// What to ask the server for: a source, and the filters that `virtprof report` has.

import { api } from './api.js';
import { changeDetector, element, fill } from './dom.js';
import { state } from './url_state.js';

/** Of a store, unless a time is asked for. */
export const LATEST = '15m';

export const EXIT_EVENT = 'vm-exits';

const QUERY_FIELDS = [
  { key: 'since', title: 'Since', hint: 'the start' },
  { key: 'until', title: 'Until', hint: 'the end' },
  { key: 'guest', title: 'Guest', hint: 'any' },
  { key: 'host', title: 'Host', hint: 'any' },
  { key: 'label', title: 'Label', hint: 'any' },
  { key: 'unit', title: 'Unit', hint: 'any' },
  { key: 'container', title: 'Container', hint: 'any' },
  { key: 'pod', title: 'Pod', hint: 'any' },
  { key: 'name', title: 'Process', hint: 'any' },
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

  if (
    api.source(state.get(`${prefix}source`))?.kind === 'store' &&
    !query.has('since') &&
    !query.has('until')
  ) {
    query.set('latest', LATEST);
  }
  if (query.get('since') === 'all') query.delete('since');
  return query;
}

export class QueryBar {
  #source = element('select', { 'aria-label': 'Source', change: () => this.#chooseSource() });
  #hasNewValues = changeDetector();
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
        change: ({ target }) =>
          state.set({ [prefix + field.key]: target.value.trim(), [`${prefix}range`]: '' }),
      });

      return {
        ...field,
        input,
        choices,
        label: element('label', 'field', element('span', {}, field.title), input, choices),
      };
    });
    this.element = element('div', 'query', this.#source, ...this.#fields.map(({ label }) => label));
  }

  #chooseSource() {
    const cleared = [...QUERY_KEYS, 'range', 'lane'].map((key) => [this.prefix + key, '']);

    state.set({ ...Object.fromEntries(cleared), [`${this.prefix}source`]: this.#source.value });
  }

  /** @param {import('./profile.js').Profile | undefined} profile */
  update(profile) {
    const query = queryOf(this.prefix);
    const ready = api.sources.filter((source) => ['ready', 'cut_short'].includes(source.state));

    if (!this.#hasNewValues(`${query}`, api.sources, profile)) return;
    fill(
      this.#source,
      ...ready.map(
        ({ id, name }) => new Option(name, id, false, id === (query.get('source') ?? '')),
      ),
    );
    this.#source.hidden = ready.length < 2;

    const guests = profile?.summary.guests ?? [];
    /** @type {Record<string, string[] | undefined>} */
    const offered = {
      since: ['5m', '1h', '6h', '24h', '7d', 'all'],
      guest: guests.map(({ name }) => name),
      label: guests.flatMap(({ labels }) => Object.entries(labels).map((pair) => pair.join('='))),
      domain: guests.map(({ name }) => name),
      event: profile?.summary.has_exits ? [EXIT_EVENT] : [],
      name: profile?.root.children.flatMap(({ children }) => children.map(({ name }) => name)),
    };

    for (const { key, hint, input, choices } of this.#fields) {
      input.value = state.get(this.prefix + key);
      input.placeholder = key === 'since' && query.has('latest') ? `latest ${LATEST}` : hint;
      fill(choices, ...[...new Set(offered[key])].slice(0, 1000).map((value) => new Option(value)));
    }
  }
}
