// The table of functions, beside the callers and callees of the one that is selected.

import { changeDetector, element, fill } from './dom.js';
import { lookOfSymbol, rowSwatch } from './styles.js';
import { neighboursOf } from './aggregate.js';
import { state } from './url_state.js';
import { Table } from './table.js';

/** @typedef {import('./aggregate.js').Hotspot} Hotspot */
/** @typedef {import('./table.js').Column<Hotspot>} HotspotColumn */

/**
 * @param {string} title
 * @returns {HotspotColumn}
 */
function nameColumn(title) {
  return {
    key: 'name',
    title,
    isText: true,
    value: ({ symbol }) => symbol.name.toLowerCase(),
    cell: ({ symbol }) =>
      element('span', { title: symbol.name }, rowSwatch(lookOfSymbol(symbol)), symbol.name),
  };
}

/** @type {HotspotColumn} */
const MODULE_COLUMN = {
  key: 'module',
  title: 'Module',
  width: 170,
  isText: true,
  value: ({ symbol }) => symbol.module,
  cell: ({ symbol }) => element('span', { class: 'faint', title: symbol.module }, symbol.module),
};

/** @param {Hotspot} hotspot */
function selectHotspot({ symbol }) {
  if (symbol.isFunction) state.amend({ selected: symbol.id });
}

export class Hotspots {
  /** @type {Table<Hotspot>} */
  #table = new Table('Hotspots', {
    sort: (sort) => state.amend({ sort }),
    choose: selectHotspot,
    followsKeys: true,
  });
  /** @type {Table<Hotspot>} */
  #callers = new Table('Callers', { choose: selectHotspot });
  /** @type {Table<Hotspot>} */
  #callees = new Table('Callees', { choose: selectHotspot });
  #neighbours = element('aside', 'neighbours');
  #hasNewRows = changeDetector();
  #hasNewNeighbours = changeDetector();
  element = element('div', 'functions', this.#table.element, this.#neighbours);

  constructor() {
    this.#callers.rowsAtATime = this.#callees.rowsAtATime = 6;
  }

  /**
   * @param {import('./flame_graph.js').Scene} scene
   * @param {string} look changes when the colours do
   */
  show({ zoomed, lens, matches, selected }, look) {
    const sort = state.get('sort') || lens.defaultSort;

    if (this.#hasNewRows(zoomed, lens, matches, sort, look)) {
      this.#table.show({
        columns: [
          ...lens.columns,
          nameColumn(zoomed.parent ? `Function, through ${zoomed.symbol.name}` : 'Function'),
          MODULE_COLUMN,
        ],
        rows: matches ? zoomed.hotspots.filter(({ symbol }) => matches(symbol)) : zoomed.hotspots,
        sort,
        emptyText: matches ? 'No function matches the search.' : 'These samples have no frames.',
      });
    }
    this.#table.select(zoomed.hotspots.find(({ symbol }) => symbol === selected));
    if (this.#hasNewNeighbours(zoomed, lens, selected, look))
      this.#showNeighbours(zoomed.paths, lens, selected);
  }

  /**
   * @param {import('./aggregate.js').Path[]} paths
   * @param {import('./view_mode.js').Lens} lens
   * @param {import('./symbols.js').FrameSymbol | undefined} selected
   */
  #showNeighbours(paths, lens, selected) {
    if (!selected) {
      fill(
        this.#neighbours,
        element('p', 'hint', 'Select a function to see its callers and callees.'),
      );
      return;
    }

    const { callers, callees } = neighboursOf(paths, selected);
    const share = lens.rankColumn('total', 'Total');

    this.#callers.show({
      columns: [share, nameColumn(`Callers of ${selected.name}`)],
      rows: callers,
      sort: '',
      emptyText: '',
    });
    this.#callees.show({
      columns: [share, nameColumn(`Callees of ${selected.name}`)],
      rows: callees,
      sort: '',
      emptyText: 'It called nothing in these samples.',
    });
    if (!this.#callers.element.isConnected)
      fill(this.#neighbours, this.#callers.element, this.#callees.element);
  }
}
