// The flame graph and the tables, with their toolbar: of one selection, or of two compared.

import { Amount } from './aggregate.js';
import { api } from './api.js';
import { CallNode } from './call_tree.js';
import { hasUnknownExtent, mayHaveRepeats, measuresFor } from './comparison.js';
import { ComparisonMode } from './comparison_mode.js';
import { comparisonDataset, profileDataset } from './dataset.js';
import { changeDetector, dispatchKey, element, fill, followDrag } from './dom.js';
import { FlameGraph } from './flame_graph.js';
import { isNarrowed } from './profile.js';
import { RemoteReport } from './remote_report.js';
import { reportQuery, viewAsked } from './request.js';
import { legendItems, theme } from './styles.js';
import { matcherFor } from './symbols.js';
import { TablePane } from './table_pane.js';
import { Toolbar } from './toolbar.js';
import { state } from './url_state.js';

/** @typedef {import('./dataset.js').Dataset} Dataset */
/** @typedef {import('./profile.js').Selection} Selection */
/** @typedef {import('./request.js').Shown} Shown */

/** @param {HTMLElement} below the pane whose height it sets */
function splitter(below) {
  const resize = (/** @type {number} */ height) => {
    below.style.flexBasis = `${Math.max(height, 0)}px`;
  };

  return element('div', {
    class: 'splitter',
    role: 'separator',
    tabindex: 0,
    'aria-label': 'Height of the tables',
    pointerdown: (press) =>
      followDrag(press, ({ clientY }) => resize(below.getBoundingClientRect().bottom - clientY)),
    keydown: (event) =>
      dispatchKey(event, {
        ArrowUp: () => resize(below.offsetHeight + 40),
        ArrowDown: () => resize(below.offsetHeight - 40),
      }),
  });
}

/**
 * Like the table, it speaks of the stacks that pass through the zoomed frame.
 * @param {Dataset} dataset
 * @param {CallNode} zoomed
 * @param {import('./symbols.js').Matcher} matches
 */
function foundText({ paths, mode }, zoomed, matches) {
  const [inside, anywhere] = [zoomed.paths, paths].map(
    (some) => () => some.filter(({ frames }) => frames.some(matches)),
  );
  const found = inside();

  if (found.length) return mode.matchText(Amount.of(found));
  return zoomed.parent && anywhere().length
    ? 'No match in this frame, but some outside it'
    : 'No match';
}

export class Analysis {
  toolbar = new Toolbar();
  tables = new TablePane();
  /** @type {Shown | undefined} */
  shown;
  #headline = element('p', 'headline');
  #flame = new FlameGraph(({ address, symbol }) =>
    state.set({ zoom: address, selected: symbol.isFunction ? symbol.id : '' }),
  );
  #panes = element(
    'div',
    'panes',
    this.#headline,
    this.#flame.element,
    splitter(this.tables.element),
    this.tables.element,
  );
  #body = element('div', 'panes');
  element = element('section', 'analysis', this.toolbar.element, this.#body);

  #report = new RemoteReport('The comparison');
  /** @type {import('./comparison.js').Measure[]} */
  #measures = [];
  #hasRepeats = false;
  #lacksExtent = false;
  /** @type {Dataset | HTMLElement} */
  #dataset = this.#panes;
  #root = CallNode.root([], false);
  /** @type {import('./symbols.js').Matcher | undefined} */
  #matches;
  #hasNewShown = changeDetector();
  #hasNewDataset = changeDetector();
  #hasNewLegend = changeDetector();
  #hasNewTree = changeDetector();
  #hasNewSearch = changeDetector();
  #hasNewMatches = changeDetector();

  /**
   * @param {import('./rules.js').ViewKey} view
   * @param {Selection} current
   * @param {Selection} [base]
   */
  show(view, current, base) {
    if (this.#hasNewShown(view, current, base, state.get('compare'))) {
      const sides = base ? [base, current] : [];
      const measures = (this.#measures = base ? measuresFor(sides, view) : []);
      const measure = measures.find((each) => each === state.get('compare')) ?? measures[0];

      this.shown = { view, current, base, measure };
      this.#hasRepeats = sides.some((side) => mayHaveRepeats(side, measure));
      this.#lacksExtent = sides.some((side) => hasUnknownExtent(side, measure));
    }

    const shown = /** @type {Shown} */ (this.shown);
    const dataset = this.#datasetOf(shown);
    const content = dataset instanceof HTMLElement ? dataset : this.#panes;

    this.toolbar.show(shown, this.#measures);
    if (content.parentNode !== this.#body) fill(this.#body, content);
    if (dataset instanceof HTMLElement)
      this.toolbar.found.hidden = this.toolbar.unzoom.hidden = this.toolbar.legend.hidden = true;
    else this.#showDataset(shown, dataset);
  }

  /**
   * `report` knows the spread between runs, and a store's batches. A file has only its judgement of
   * the whole.
   * @param {Required<Shown>} shown
   */
  #reportOf(shown) {
    const options = { by: 'function', limit: this.#hasRepeats ? 'all' : '1' };

    if (!api.isOffline) return this.#report.get(reportQuery(shown, options));

    const isAsWritten =
      shown.base.profile.query.has('source') &&
      !shown.current.profile.query.has('source') &&
      ![shown.base, shown.current].some(isNarrowed) &&
      shown.view === viewAsked((key) => api.start[key]) &&
      shown.measure === api.comparison?.comparison?.measure;

    return isAsWritten ? api.comparison : undefined;
  }

  /** @param {Shown} shown */
  #datasetOf(shown) {
    const compared = /** @type {Required<Shown>} */ (shown);
    const report = this.#hasRepeats || this.#lacksExtent ? this.#reportOf(compared) : undefined;
    const by = state.get('by');

    if (this.#hasNewDataset(shown, by, report)) {
      const dataset = shown.base
        ? comparisonDataset(compared, by, report instanceof HTMLElement ? undefined : report)
        : profileDataset(shown.current, shown.view, by);

      this.#dataset =
        report instanceof HTMLElement && !(dataset instanceof HTMLElement) ? report : dataset;
    }
    return this.#dataset;
  }

  /** @param {import('./view_mode.js').ViewMode} mode */
  #showHeadline(mode) {
    this.#headline.hidden = !(mode instanceof ComparisonMode);
    if (!(mode instanceof ComparisonMode)) return;

    const noise = mode.comparison.spread
      ? 'Noise includes the spread between runs.'
      : 'Noise is that of sampling alone, without the spread between runs.';

    const doubt =
      api.isOffline &&
      this.#lacksExtent &&
      " A store's samples come in whole batches, so over a short range only shares are exact.";

    fill(this.#headline, mode.headline, ' ', element('span', 'faint', noise, doubt));
  }

  /**
   * @param {Shown} shown
   * @param {Dataset} dataset
   */
  #showDataset(shown, dataset) {
    const { paths, mode } = dataset;
    const { found, unzoom, legend } = this.toolbar;
    const [search, isInverted] = [state.get('search'), Boolean(state.get('inverted'))];

    if (this.#hasNewTree(paths, isInverted)) this.#root = CallNode.root(paths, isInverted);
    if (this.#hasNewSearch(paths, search)) this.#matches = search ? matcherFor(search) : undefined;

    const [zoomed, matches] = [this.#root.find(state.get('zoom')), this.#matches];
    const hash = parseInt(state.get('selected'), 36);
    const selected = zoomed.hotspots.find(({ symbol }) => symbol.hash === hash)?.symbol;
    const view = { zoomed, mode, selected, matches };

    if (this.#hasNewMatches(zoomed, matches) && matches)
      fill(found, foundText(dataset, zoomed, matches));
    found.hidden = !search;
    unzoom.hidden = !zoomed.parent;
    legend.hidden = false;
    if (this.#hasNewLegend(mode, theme.get('text'))) {
      fill(legend, ...legendItems(mode.legend));
      this.#showHeadline(mode);
    }
    this.#flame.show(view);
    this.tables.show(shown, view);
  }
}
