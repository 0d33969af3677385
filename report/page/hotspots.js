// The table of functions, beside the callers and callees of the one that is selected.

import { changeDetector, element, fill } from './dom.js';
import { styleOfSymbol, rowSwatch, theme } from './styles.js';
import { callersAndCalleesOf, hotspotsOf } from './aggregate.js';
import { state } from './url_state.js';
import { Table, compareValues } from './table.js';

/** @typedef {import('./aggregate.js').Hotspot} Hotspot */
/** @typedef {import('./table.js').Column<Hotspot>} HotspotColumn */

/** In pixels. Beside more than this, the module needs a wider table. */
const FEW_FIGURES_WIDTH = 500;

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
      element(
        'span',
        { title: `${symbol.name} ${symbol.module}` },
        rowSwatch(styleOfSymbol(symbol)),
        symbol.name,
      ),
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

/**
 * @param {Hotspot} one
 * @param {Hotspot} other
 */
export function byName({ symbol: one }, { symbol: other }) {
  return compareValues(one.name, other.name) || compareValues(one.module, other.module);
}

/** @param {Hotspot} hotspot */
function selectHotspot({ symbol }) {
  if (symbol.isFunction) state.adjust({ selected: symbol.id });
}

/**
 * Where only a frame such as [stolen] matches, these are the functions on its stacks.
 * @param {import('./call_tree.js').CallNode} zoomed
 * @param {import('./symbols.js').Matcher} matches
 */
function rowsMatching({ hotspots, paths }, matches) {
  const rows = hotspots.filter(({ symbol }) => matches(symbol));

  return rows.length ? rows : hotspotsOf(paths.filter(({ frames }) => frames.some(matches)));
}

export class Hotspots {
  /** @type {Table<Hotspot>} */
  #table = new Table('Hotspots', {
    sort: (sort) => state.adjust({ sort }),
    choose: selectHotspot,
    followsKeys: true,
  });
  /** @type {Table<Hotspot>} */
  #callers = new Table('Callers', { choose: selectHotspot });
  /** @type {Table<Hotspot>} */
  #callees = new Table('Callees', { choose: selectHotspot });
  #calls = element('aside', 'calls');
  /** @type {Hotspot[]} */
  #rows = [];
  #hasNewRows = changeDetector();
  #hasNewCalls = changeDetector();
  element = element('div', 'functions', this.#table.element, this.#calls);

  constructor() {
    this.#callers.rowsAtATime = this.#callees.rowsAtATime = 6;
  }

  /**
   * @param {import('./request.js').Shown} _shown
   * @param {import('./flame_graph.js').FlameView} view
   */
  show(_shown, { zoomed, mode, matches, selected }) {
    const [sort, style] = [state.get('sort') || mode.defaultSort, theme.get('text')];

    if (this.#hasNewRows(zoomed, mode, matches, sort, style)) {
      const figuresWidth = mode.columns.reduce((sum, { width = 0 }) => sum + width, 0);

      this.#rows = matches ? rowsMatching(zoomed, matches) : zoomed.hotspots;
      this.#table.show({
        columns: [
          ...mode.columns,
          nameColumn(zoomed.parent ? `Function, through ${zoomed.symbol.name}` : 'Function'),
          { ...MODULE_COLUMN, needs: figuresWidth > FEW_FIGURES_WIDTH ? 'full' : 'large' },
        ],
        rows: this.#rows,
        sort,
        tieBreak: byName,
        emptyText: `No function ${zoomed.parent ? 'in this frame ' : ''}matches the search.`,
      });
    }
    this.#table.select(this.#rows.find(({ symbol }) => symbol === selected));
    if (this.#hasNewCalls(zoomed, mode, selected, style))
      this.#showCalls(zoomed.paths, mode, selected);
    return this.element;
  }

  /**
   * @param {import('./aggregate.js').CallPath[]} paths
   * @param {import('./view_mode.js').ViewMode} mode
   * @param {import('./symbols.js').FrameSymbol | undefined} selected
   */
  #showCalls(paths, mode, selected) {
    if (!selected) {
      fill(this.#calls, element('p', 'hint', 'Select a function to see its callers and callees.'));
      return;
    }

    const { callers, callees } = callersAndCalleesOf(paths, selected);
    const share = mode.rankColumn('total', 'Total');

    this.#callers.show({
      columns: [share, nameColumn(`Callers of ${selected.name}`)],
      rows: callers,
      sort: '',
      tieBreak: byName,
      emptyText: 'Nothing called it in these samples.',
    });
    this.#callees.show({
      columns: [share, nameColumn(`Callees of ${selected.name}`)],
      rows: callees,
      sort: '',
      tieBreak: byName,
      emptyText: 'It called nothing in these samples.',
    });
    if (!this.#callers.element.isConnected)
      fill(this.#calls, this.#callers.element, this.#callees.element);
  }
}
