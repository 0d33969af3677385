// The roots of the flame graph as a table: services, units, pods and their like.

import { groupsOf } from './aggregate.js';
import { api } from './api.js';
import { changeDetector } from './dom.js';
import { byName } from './hotspots.js';
import { missingGroupName } from './profile.js';
import { QUERY_KEYS } from './query_bar.js';
import { patternFor } from './request.js';
import { Table } from './table.js';
import { state } from './url_state.js';

/** @typedef {import('./aggregate.js').Hotspot} Hotspot */

/**
 * Filters every side by the group where that can be done, and otherwise zooms to it.
 * @param {Hotspot} group
 */
function openGroup({ symbol }) {
  const by = state.get('by') || 'name';
  const [key, label] = by.split(/:(.*)/);
  const pattern = patternFor(symbol.name);
  const filters = (state.get('view') === 'compare' ? [key, `base.${key}`] : [key]).map((name) => {
    const others = state
      .get(name)
      .split(',')
      .filter((term) => term && term.split('=')[0].trim() !== label);

    return [name, label ? [...others, `${label}=${pattern}`].join(',') : pattern];
  });

  if (api.isOffline || !QUERY_KEYS.includes(key) || symbol.name === missingGroupName(by))
    state.set({ zoom: symbol.id, inverted: '', table: '' });
  else state.set({ ...Object.fromEntries(filters), zoom: '', table: '' });
}

export class GroupTable {
  /** @type {Table<Hotspot>} */
  #table = new Table('Groups', { sort: (sort) => state.adjust({ sort }), choose: openGroup });
  #hasNewRows = changeDetector();

  /**
   * @param {import('./request.js').Shown} shown
   * @param {import('./flame_graph.js').FlameView} view
   */
  show(shown, { zoomed, mode }) {
    const title = `By ${state.get('by') || 'process name'}`;

    if (this.#hasNewRows(zoomed, mode, state.get('sort'))) {
      this.#table.show({
        columns: [
          mode.rankColumn('self', shown.base ? 'Whole' : 'Share'),
          ...mode.columns.filter(({ key }) => key !== 'self' && key !== 'total'),
          {
            key: 'name',
            title: zoomed.parent ? `${title}, through ${zoomed.symbol.name}` : title,
            isText: true,
            value: ({ symbol }) => symbol.name.toLowerCase(),
            cell: ({ symbol }) => symbol.name,
          },
        ],
        rows: groupsOf(zoomed.paths),
        sort: state.get('sort') || mode.defaultSort,
        tieBreak: byName,
        emptyText: '',
      });
    }
    return this.#table.element;
  }
}
