// The flame graph and the tables, with their toolbar: of one selection, or of two compared.

import { Comparison, effectiveSampleSize } from './comparison.js';
import { rules } from './rules.js';
import {
  button,
  changeDetector,
  dispatchKey,
  element,
  fill,
  followDrag,
  placeholder,
} from './dom.js';
import { sentenceText } from './format.js';
import { FlameGraph } from './flame_graph.js';
import { Hotspots } from './hotspots.js';
import { ComparisonMode, ProfileMode } from './view_mode.js';
import { legendItems, theme } from './styles.js';
import { Amount, pathsOf } from './aggregate.js';
import { state } from './url_state.js';
import { matcherFor } from './symbols.js';
import { CallNode } from './call_tree.js';

/** @typedef {import('./profile.js').Selection} Selection */
/** @typedef {{paths: import('./aggregate.js').CallPath[], mode: import('./view_mode.js').ViewMode}} Dataset */

/** Two buttons, for a key of the state that is either set or not. */
class Switch {
  /**
   * @param {string} key
   * @param {string[]} labels
   */
  constructor(key, ...labels) {
    this.key = key;
    this.buttons = labels.map((label, isOn) => button(label, () => this.#set(Boolean(isOn))));
    this.element = element('div', { class: 'switch', role: 'group' }, ...this.buttons);
  }

  get isOn() {
    return !this.element.hidden && Boolean(state.get(this.key));
  }

  /** @param {boolean} isOn */
  #set(isOn) {
    state.set({ [this.key]: isOn ? '1' : '', zoom: '' });
  }

  toggle() {
    if (!this.element.hidden) this.#set(!this.isOn);
  }

  update() {
    this.buttons.forEach((choice, i) =>
      choice.setAttribute('aria-pressed', `${Boolean(i) === this.isOn}`),
    );
  }
}

/**
 * @param {Selection} selection
 * @param {boolean} isOffCpu
 * @returns {Dataset | HTMLElement} the latter says why there is nothing to show
 */
function profileDataset(selection, isOffCpu) {
  const { summary, hasWaits, countedEvent } = selection.profile;
  const view = isOffCpu ? 'off_cpu' : 'on_cpu';
  const paths = pathsOf(selection, view);

  if (paths.length)
    return {
      paths,
      mode: new ProfileMode(Amount.of(paths), view, isOffCpu ? null : countedEvent),
    };
  if (summary.why_empty && !hasWaits)
    return placeholder('No samples', sentenceText(summary.why_empty));
  return placeholder(
    'No samples in this selection',
    `Nothing ${isOffCpu ? 'waited' : 'ran'} here.${hasWaits && !isOffCpu ? ' Off CPU shows where threads waited.' : ''}`,
    button('Select everything', () => state.set({ range: '', lane: '' })),
  );
}

/**
 * One side's paths, with only the weight that counts towards shares.
 * @param {Selection} selection
 * @param {import('./rules.js').ViewKey} view
 * @param {boolean} isBase
 */
function sidePaths(selection, view, isBase) {
  const paths = pathsOf(selection, view);

  for (const path of paths) {
    if (!rules.views[view][Number(path.isOther)].in_shares) path.weight = 0;
    path.isOther = isBase;
  }
  return paths;
}

/**
 * @param {Selection} current
 * @param {Selection} base
 * @param {boolean} isOffCpu
 * @returns {Dataset | HTMLElement}
 */
function compare(current, base, isOffCpu) {
  const view = isOffCpu ? 'off_cpu' : 'on_cpu';
  const [baseEvent, event] = [base, current].map(
    ({ profile }) => profile.countedEvent ?? 'CPU time',
  );

  if (!isOffCpu && baseEvent !== event) {
    return placeholder(
      'These cannot be compared',
      `The base counts ${baseEvent}, and the current side ${event}.`,
    );
  }
  if (base.series === current.series && `${base.steps}` === `${current.steps}`) {
    return placeholder(
      'Choose what to compare',
      'Both sides are the same. Drag over each timeline to pick a range, or click a guest, process or thread.',
    );
  }

  const paths = sidePaths(current, view, false).concat(sidePaths(base, view, true));
  const whole = Amount.of(paths);

  if (whole.main && whole.other) {
    const sampleSizes = {
      base: effectiveSampleSize(base, view),
      current: effectiveSampleSize(current, view),
    };

    return { paths, mode: new ComparisonMode(new Comparison(whole, sampleSizes)) };
  }

  const why = (whole.main ? base : current).profile.summary.why_empty;

  return placeholder(
    `The ${whole.main ? 'base' : 'current side'} has no samples`,
    sentenceText(why ?? 'choose another range or series'),
  );
}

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

export class Analysis {
  offCpu = new Switch('off-cpu', 'On CPU', 'Off CPU');
  inverted = new Switch('inverted', 'Top down', 'Inverted');
  search = element('input', {
    type: 'search',
    placeholder: 'Search functions',
    'aria-label': 'Search functions',
    spellcheck: 'false',
    input: ({ target }) => state.adjust({ search: target.value }),
  });
  #found = element('span', { class: 'found', role: 'status' });
  #unzoom = button('Reset zoom', () => state.set({ zoom: '' }));
  #legend = element('div', 'legend');
  #flame = new FlameGraph(({ address, symbol }) =>
    state.set({ zoom: address, selected: symbol.isFunction ? symbol.id : '' }),
  );
  #hotspots = new Hotspots();
  #panes = element(
    'div',
    'panes',
    this.#flame.element,
    splitter(this.#hotspots.element),
    this.#hotspots.element,
  );
  #body = element('div', 'panes');
  element = element(
    'section',
    'analysis',
    element(
      'div',
      'toolbar',
      this.offCpu.element,
      this.inverted.element,
      this.search,
      this.#found,
      this.#unzoom,
      this.#legend,
    ),
    this.#body,
  );

  /** @type {Dataset | HTMLElement} */
  #dataset = this.#panes;
  #root = CallNode.root([], false);
  /** @type {import('./symbols.js').Matcher | undefined} */
  #matches;
  #hasNewDataset = changeDetector();
  #hasNewLegend = changeDetector();
  #hasNewTree = changeDetector();
  #hasNewSearch = changeDetector();

  /**
   * @param {Selection} current
   * @param {Selection} [base]
   */
  show(current, base) {
    this.offCpu.element.hidden = !current.profile.hasWaits;
    this.offCpu.update();
    this.inverted.update();
    if (this.search.value !== state.get('search')) this.search.value = state.get('search');
    if (this.#hasNewDataset(current, base, this.offCpu.isOn)) {
      this.#dataset = base
        ? compare(current, base, this.offCpu.isOn)
        : profileDataset(current, this.offCpu.isOn);
    }

    const dataset = this.#dataset;

    if (dataset instanceof HTMLElement) {
      fill(this.#body, dataset);
      this.#found.hidden = this.#unzoom.hidden = true;
      fill(this.#legend);
    } else {
      if (!this.#body.contains(this.#panes)) fill(this.#body, this.#panes);
      this.#showDataset(dataset);
    }
  }

  /** @param {Dataset} dataset */
  #showDataset({ paths, mode }) {
    const search = state.get('search');

    if (this.#hasNewTree(paths, this.inverted.isOn))
      this.#root = CallNode.root(paths, this.inverted.isOn);
    if (this.#hasNewSearch(paths, search)) {
      const matches = (this.#matches = search ? matcherFor(search) : undefined);
      const found = matches ? paths.filter(({ frames }) => frames.some(matches)) : [];

      fill(this.#found, found.length ? `${mode.shareLabel(Amount.of(found))} matched` : 'No match');
    }

    const zoomed = this.#root.find(state.get('zoom'));
    const hash = parseInt(state.get('selected'), 36);
    const selected = zoomed.hotspots.find(({ symbol }) => symbol.hash === hash)?.symbol;
    const view = { zoomed, mode, selected, matches: this.#matches };

    this.#found.hidden = !search;
    this.#unzoom.hidden = !zoomed.parent;
    if (this.#hasNewLegend(mode, theme.get('text')))
      fill(this.#legend, ...legendItems(mode.legend));
    this.#flame.show(view);
    this.#hotspots.show(view, theme.get('text'));
  }
}
