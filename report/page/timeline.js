// Series for guests, processes and threads. Dragging selects a range, and a click on a name a series.

import { activityOf, meanOf } from './activity.js';
import { button, changeDetector, dispatchKey, element, fill, followDrag } from './dom.js';
import { MILLISECOND, countText, durationText, spanText } from './format.js';
import { axisTicks, columnSteps, drawSeries, statesShown } from './timeline_chart.js';
import { legendItems, styleNamed, swatch, theme } from './styles.js';
import { hideTooltip, showTooltip } from './tooltip.js';

/** @typedef {import('./profile.js').Series} Series */
/** @typedef {import('./profile.js').Selection} Selection */
/** @typedef {import('./profile.js').Steps} Steps */

const SERIES_AT_A_TIME = 20;
const SHORTEST_DRAG = 4;
/** The arrow keys cross the timeline in this many presses. */
const KEY_STOPS = 40;

export class Timeline {
  /** @type {Selection | undefined} */
  #selection;
  #isOffCpu = false;
  /** @type {Map<string, number>} how many children are shown, by a series' key */
  #opened = new Map();
  #hasNewSeries = changeDetector();
  #legend = element('div', 'legend');
  #axis = element('div', 'axis');
  #list = element('div', {
    class: 'series-list',
    tabindex: -1,
    keydown: (event) => this.#onListKey(event),
  });
  #windowLabel = element('span');
  #window = element('div', 'window', this.#windowLabel);
  #overlay = element(
    'div',
    {
      class: 'overlay',
      tabindex: 0,
      role: 'application',
      'aria-label': 'Time range. Arrow keys move it, and with Shift change its length.',
      keydown: (event) => this.#onKey(event),
    },
    this.#window,
  );

  /** @param {(changes: {range?: string, lane?: string}, isAdjustment?: boolean) => void} select */
  constructor(select) {
    this.select = select;
    this.element = element(
      'div',
      { class: 'timeline', pointerdown: (event) => this.#onPress(event) },
      element('div', 'series ruler', this.#legend, this.#axis),
      this.#overlay,
      this.#list,
    );
    new ResizeObserver(() => this.#selection && this.show(this.#selection, this.#isOffCpu)).observe(
      this.#axis,
    );
  }

  /**
   * @param {Selection} selection
   * @param {boolean} isOffCpu
   */
  show(selection, isOffCpu) {
    const { profile, series, steps } = (this.#selection = selection);
    const width = this.#axis.clientWidth;

    this.#isOffCpu = isOffCpu;
    if (!width) return;
    if (this.#hasNewSeries(profile, series, width, isOffCpu, theme.get('text'))) {
      const present = statesShown(profile).filter(({ kind }) =>
        profile.root.children.some((guest) => activityOf(profile, guest)[kind].some(Boolean)),
      );

      this.#reveal(series);
      fill(
        this.#legend,
        ...legendItems(present.map(({ name }) => [name, profile.countedEvent ?? name])),
      );
      fill(this.#axis, ...axisTicks(profile, width));
      this.#showSeries(selection);
      this.#scrollToChosen();
      this.#overlay.style.width = `${width}px`;
    }
    this.#showWindow(selection, steps);
  }

  /** scrollIntoView() would scroll a narrow page too. */
  #scrollToChosen() {
    const row = this.#list.querySelector('[aria-pressed=true]')?.closest('.series');
    const list = this.#list.getBoundingClientRect();
    const { top, bottom } = row?.getBoundingClientRect() ?? list;

    this.#list.scrollTop += Math.min(top - list.top, 0) + Math.max(bottom - list.bottom, 0);
  }

  focus() {
    this.#overlay.focus({ preventScroll: true });
  }

  /** @param {Series} series */
  #reveal(series) {
    for (let child = series; child.parent; child = child.parent) {
      const needed = child.parent.children.indexOf(child) + 1;

      if (needed > this.#childrenShown(child.parent))
        this.#opened.set(child.parent.key, needed + SERIES_AT_A_TIME);
    }
  }

  /**
   * A series starts open if it has no siblings, unless it would only repeat itself.
   * @param {Series} series
   */
  #childrenShown({ key, parent, children }) {
    const startsOpen =
      !parent || (parent.children.length === 1 && (!parent.parent || children.length > 1));

    return this.#opened.get(key) ?? (startsOpen ? SERIES_AT_A_TIME : 0);
  }

  /**
   * @param {Selection} selection
   * @param {Series} series
   * @param {number} count
   */
  #open(selection, series, count) {
    this.#opened.set(series.key, count);
    this.#showSeries(selection);
  }

  /** @param {Selection} selection */
  #showSeries(selection) {
    const buttons = () => [...this.#list.querySelectorAll('button')];
    const focused = buttons().findIndex((candidate) => candidate === document.activeElement);

    fill(this.#list, ...this.#rowsUnder(selection, selection.profile.root));
    buttons()[focused]?.focus();
    this.#setTabStop(buttons()[focused] ?? this.#list.querySelector('[aria-pressed=true]'));
  }

  /**
   * Tab stops at one button of the list, and the arrow keys reach the others.
   * @param {Element | null} stop
   */
  #setTabStop(stop) {
    const chosen = stop ?? this.#list.querySelector('.name');

    for (const each of this.#list.querySelectorAll('button'))
      each.tabIndex = each === chosen ? 0 : -1;
  }

  /** @param {KeyboardEvent} event */
  #onListKey(event) {
    const row = /** @type {Element} */ (event.target).closest('.series');
    const go = (/** @type {Element | null | undefined} */ next) => {
      const name = /** @type {HTMLElement | null | undefined} */ (next?.querySelector('.name'));

      name?.focus();
      if (name) this.#setTabStop(name);
    };
    const expand = (/** @type {boolean} */ isOpen) =>
      /** @type {HTMLElement | null | undefined} */ (
        row?.querySelector(`[aria-expanded=${!isOpen}]`)
      )?.click();

    dispatchKey(event, {
      ArrowUp: () => go(row?.previousElementSibling),
      ArrowDown: () => go(row?.nextElementSibling),
      ArrowLeft: () => expand(false),
      ArrowRight: () => expand(true),
    });
  }

  /**
   * @param {Selection} selection
   * @param {Series} parent
   * @returns {HTMLElement[]}
   */
  #rowsUnder(selection, parent) {
    const count = this.#childrenShown(parent);
    const rest = parent.children.length - count;
    const rows = parent.children
      .slice(0, count)
      .flatMap((series) => [this.#row(selection, series), ...this.#rowsUnder(selection, series)]);
    const more = () => this.#open(selection, parent, count + 5 * SERIES_AT_A_TIME);

    if (!count || rest <= 0) return rows;
    return [
      ...rows,
      element(
        'div',
        `series depth-${parent.ancestry.length + 1}`,
        element('div', 'label', button(`${countText(rest)} more…`, more, { class: 'name faint' })),
      ),
    ];
  }

  /**
   * @param {Selection} selection
   * @param {Series} series
   */
  #row(selection, series) {
    const [isOpen, isChosen] = [this.#childrenShown(series) > 0, series === selection.series];
    const isLeftOut = selection.series.parent && !series.ancestry.includes(selection.series);
    const canvas = element('canvas', {
      pointermove: (event) => this.#describe(selection, series, event),
      pointerleave: hideTooltip,
    });
    const top = drawSeries(
      canvas,
      selection.profile,
      series,
      this.#axis.clientWidth,
      this.#isOffCpu,
    );
    const expander = button(
      '',
      () => this.#open(selection, series, isOpen ? 0 : SERIES_AT_A_TIME),
      {
        class: 'expander',
        disabled: !series.children.length,
        'aria-expanded': `${isOpen}`,
        'aria-label': `Inside ${series.name}`,
      },
    );
    const name = element(
      'button',
      {
        class: 'name',
        title: series.name,
        'aria-pressed': `${isChosen}`,
        click: () => this.select({ lane: isChosen ? '' : series.key }),
      },
      element('span', {}, series.name),
      element('small', {}, series.detail),
    );
    const scale = element('small', { title: 'The top of this chart, in threads at once' }, top);

    return element(
      'div',
      `series depth-${series.ancestry.length}${isLeftOut ? ' left-out' : ''}`,
      element('div', 'label', expander, name, scale),
      canvas,
    );
  }

  /**
   * @param {Selection} selection
   * @param {Steps} steps
   */
  #showWindow({ profile }, [first, end]) {
    this.#window.hidden = end - first === profile.stepCount;
    this.#window.style.left = `${(100 * first) / profile.stepCount}%`;
    this.#window.style.width = `${(100 * (end - first)) / profile.stepCount}%`;
    fill(this.#windowLabel, durationText((end - first) * profile.step * MILLISECOND));
  }

  /**
   * The step under the pointer, with its fraction.
   * @param {Selection} selection
   * @param {MouseEvent} event
   */
  #stepAt({ profile }, { clientX }) {
    const { left, width } = this.#axis.getBoundingClientRect();

    return Math.max(0, Math.min((clientX - left) / width, 1)) * profile.stepCount;
  }

  /**
   * @param {Selection} selection
   * @param {Series} series
   * @param {PointerEvent} event
   */
  #describe(selection, series, event) {
    const { profile } = selection;
    const stride = columnSteps(profile, this.#axis.clientWidth);
    const first = Math.floor(this.#stepAt(selection, event) / stride) * stride;
    const [start, end] = [profile.timeOf(first), profile.timeOf(first + stride)];
    const rows = statesShown(profile).flatMap(({ kind, name }) => {
      const mean = meanOf(activityOf(profile, series)[kind], first, first + stride);
      const counted = profile.countedEvent;
      const text = counted ? countText(mean * stride) : `${mean.toFixed(2)} threads`;

      return mean ? [[element('span', {}, swatch(styleNamed(name)), counted ?? name), text]] : [];
    });
    const wasSampled = series.coverage.some(([from, to]) => from < end && to > start);

    if (event.buttons) hideTooltip();
    else
      showTooltip(
        event,
        `${series.name} ${series.detail}`,
        spanText(start, end),
        rows.length ? rows : [[wasSampled ? 'idle' : 'not sampled']],
      );
  }

  /** @param {PointerEvent} press */
  #onPress(press) {
    const selection = this.#selection;
    const { left, right } = this.#axis.getBoundingClientRect();

    if (!selection || press.button || press.clientX < left || press.clientX > right) return;

    /** @type {(event: PointerEvent) => Steps} */
    const stepsTo = (event) => {
      const ends = [this.#stepAt(selection, press), this.#stepAt(selection, event)];

      return [Math.floor(Math.min(...ends)), Math.ceil(Math.max(...ends))];
    };

    // A drag would leave the focus where it was, and the next key would edit a field.
    this.focus();
    followDrag(
      press,
      (event) => this.#showWindow(selection, stepsTo(event)),
      (event) => {
        const isClick = Math.abs(event.clientX - press.clientX) < SHORTEST_DRAG;

        this.select({ range: isClick ? '' : selection.profile.rangeOf(stepsTo(event)) });
      },
    );
  }

  /** @param {KeyboardEvent} event */
  #onKey(event) {
    const {
      profile,
      steps: [first, end],
    } = /** @type {Selection} */ (this.#selection);
    const stride = Math.ceil(profile.stepCount / KEY_STOPS);
    const nudge = (/** @type {number} */ by) => {
      const last = Math.min(
        Math.max(end + by, event.shiftKey ? first + 1 : end - first),
        profile.stepCount,
      );

      this.select(
        { range: profile.rangeOf([event.shiftKey ? first : first + last - end, last]) },
        true,
      );
    };

    dispatchKey(event, { ArrowLeft: () => nudge(-stride), ArrowRight: () => nudge(stride) });
  }
}
