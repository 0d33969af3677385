// The tables under the flame graph, of which one is shown at a time.

import { api } from './api.js';
import { Switch } from './controls.js';
import { element, fill } from './dom.js';
import { GroupTable } from './group_table.js';
import { Hotspots } from './hotspots.js';
import { DomainTable, SourceTable, WaitTable } from './report_tables.js';
import { WAIT_KEYS } from './request.js';
import { state } from './url_state.js';

/** @typedef {import('./request.js').Shown} Shown */

/** @param {Shown} shown */
function canAskServer({ base }) {
  return !api.isOffline && !base;
}

/** @param {Shown} shown */
function canAskOfWaits(shown) {
  return canAskServer(shown) && shown.current.profile.hasWaits;
}

export class TablePane {
  /**
   * @type {{
   *   key: string, title: string, applies: (shown: Shown) => boolean,
   *   table: {show: (shown: Shown, view: import('./flame_graph.js').FlameView) => HTMLElement},
   * }[]}
   */
  #tabs = [
    { key: '', title: 'Functions', applies: () => true, table: new Hotspots() },
    { key: 'groups', title: 'Groups', applies: () => true, table: new GroupTable() },
    { key: 'source', title: 'Source', applies: canAskServer, table: new SourceTable() },
    { key: 'lock', title: 'Locks', applies: canAskOfWaits, table: new WaitTable('lock', 'Lock') },
    {
      key: 'waker',
      title: 'Wakers',
      applies: canAskOfWaits,
      table: new WaitTable('waker', 'Waker'),
    },
    {
      key: 'domains',
      title: 'On the host',
      applies: ({ base, current }) => !base && current.profile.summary.domains.length > 0,
      table: new DomainTable(),
    },
  ];
  #switch = new Switch('Table', (table) => state.set({ table }));
  #body = element('div', 'functions');
  #shownKey = '';
  element = element('div', 'tables', this.#switch.element, this.#body);

  /** The value of --by that gives the table on show, or none for the usual report. */
  get by() {
    if (this.#shownKey === 'groups') return state.get('by') || 'name';
    return WAIT_KEYS.includes(this.#shownKey) ? this.#shownKey : '';
  }

  /**
   * @param {Shown} shown
   * @param {import('./flame_graph.js').FlameView} view
   */
  show(shown, view) {
    const tabs = this.#tabs.filter(({ applies }) => applies(shown));
    const tab = tabs.find(({ key }) => key === state.get('table')) ?? tabs[0];
    const content = tab.table.show(shown, view);

    this.#shownKey = tab.key;
    this.#switch.show(
      tabs.map(({ key, title }) => [key, title]),
      tab.key,
    );
    if (content.parentNode !== this.#body) fill(this.#body, content);
  }
}
