// The controls above the flame graph.

import { api } from './api.js';
import { Flag, Menu, Switch } from './controls.js';
import { button, element } from './dom.js';
import { EXIT_EVENT } from './query_bar.js';
import { state } from './url_state.js';

/** @typedef {import('./controls.js').Choice} Choice */
/** @typedef {import('./profile.js').Profile} Profile */
/** @typedef {import('./comparison.js').Measure} Measure */

/** Each is a key of the state, and a flag of `report`. */
const TIME_KEYS = ['wall', 'off-cpu', 'exits'];

/** @param {string} chosen */
export function chooseTime(chosen) {
  const events = ['event', 'base.event'].filter((key) => state.get(key) === EXIT_EVENT);

  state.set({
    ...Object.fromEntries([...TIME_KEYS, ...events, 'zoom'].map((key) => [key, ''])),
    ...(chosen ? { [chosen]: '1' } : {}),
  });
}

/** @param {boolean} isInverted */
export function invert(isInverted) {
  state.set({ inverted: isInverted ? '1' : '', zoom: '' });
}

/**
 * @param {Profile[]} profiles
 * @param {string} chosen
 * @returns {Choice[]}
 */
function timeChoices(profiles, chosen) {
  const hasWaits = profiles.some((profile) => profile.hasWaits || profile.context.has_waits);
  /** @type {[...Choice, boolean][]} */
  const choices = [
    ['', 'On CPU', true],
    ['off-cpu', 'Off CPU', hasWaits],
    ['wall', 'Wall time', hasWaits && !profiles.some(({ countedEvent }) => countedEvent)],
    ['exits', 'VM exits', profiles.some(({ summary }) => summary.has_exits) && !api.isOffline],
  ];

  if (api.isOffline && profiles[0].isOfExits) return [];
  return choices
    .filter(([value, , applies]) => applies || value === chosen)
    .map(([value, label]) => [value, label]);
}

/**
 * @param {import('./request.js').Shown} shown
 * @returns {Record<Measure, string>}
 */
function measureNames({ current, view }) {
  const event = view === 'on_cpu' && current.profile.countedEvent;

  return {
    time: `Compare ${event || 'time'} for each run`,
    cores: `Compare ${event ? `${event} a second` : view === 'on_cpu' ? 'cores in use' : 'threads at once'}`,
    shares: 'Compare shares',
  };
}

export class Toolbar {
  #time = new Switch('Kind of time', chooseTime);
  #direction = new Switch('Direction', (value) => invert(Boolean(value)));
  #by = new Menu('Group by', (by) => state.set({ by, zoom: '' }));
  #measure = new Menu('What to compare', (compare) => state.set({ compare }));
  #native = new Flag('native', 'Native', "Also show the functions of a language's runtime itself");
  #noKernel = new Flag(
    'no-kernel',
    'No kernel',
    'Charge time in the kernel to the function that entered it',
  );
  search = element('input', {
    type: 'search',
    placeholder: 'Search functions',
    'aria-label': 'Search functions',
    spellcheck: 'false',
    input: ({ target }) => state.adjust({ search: target.value }),
  });
  found = element('span', { class: 'found', role: 'status' });
  unzoom = button('Reset zoom', () => state.set({ zoom: '' }));
  legend = element('div', 'legend');
  element = element(
    'div',
    'toolbar',
    ...[this.#time, this.#direction, this.#by, this.#measure, this.#native, this.#noKernel].map(
      (control) => control.element,
    ),
    this.search,
    this.found,
    this.unzoom,
    this.legend,
  );

  /**
   * @param {import('./request.js').Shown} shown
   * @param {Measure[]} measures
   */
  show(shown, measures) {
    const profiles = [shown.current, shown.base].flatMap((side) => (side ? [side.profile] : []));
    const has = (/** @type {import('./symbols.js').Category} */ category) =>
      !api.isOffline && profiles.some(({ categories }) => categories.has(category));
    const time =
      TIME_KEYS.find((key) => state.get(key)) ?? (shown.current.profile.isOfExits ? 'exits' : '');
    const groupings = new Set([
      '',
      ...profiles.flatMap((profile) => profile.groupings),
      state.get('by'),
    ]);

    this.#time.show(timeChoices(profiles, time), time);
    this.#direction.show(
      [
        ['', 'Top down'],
        ['1', 'Inverted'],
      ],
      state.get('inverted') && '1',
    );
    this.#by.show(
      [...groupings].map((by) => [by, `By ${by || 'process name'}`]),
      state.get('by'),
    );
    this.#measure.show(
      measures.map((measure) => [measure, measureNames(shown)[measure]]),
      shown.measure ?? '',
    );
    this.#native.show(has('runtime'));
    this.#noKernel.show(has('kernel'));
    if (this.search.value !== state.get('search')) this.search.value = state.get('search');
  }
}
