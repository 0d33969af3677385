// Lanes for guests, processes and threads. Dragging selects a range, and a click on a name a lane.

import { activityOf, meanOf } from './activity.js';
import { button, changeDetector, dispatchKey, element, fill, followDrag } from './dom.js';
import { MILLISECOND, countText, durationText, spanText } from './format.js';
import { axisTicks, columnSteps, drawLane, statesShown } from './timeline_chart.js';
import { legendItems, lookNamed, swatch, theme } from './styles.js';
import { hideTooltip, showTooltip } from './tooltip.js';

/** @typedef {import('./profile.js').Lane} Lane */
/** @typedef {import('./profile.js').Selection} Selection */
/** @typedef {import('./profile.js').Steps} Steps */

const LANES_AT_A_TIME = 20;
const SHORTEST_DRAG = 4;
/** The arrow keys cross the timeline in this many presses. */
const KEY_STOPS = 40;

export class Timeline {
  /** @type {Selection | undefined} */
  #selection;
  #isOffCpu = false;
  /** @type {Map<string, number>} how many children are shown, by a lane's key */
  #opened = new Map();
  #hasNewLanes = changeDetector();
  #legend = element('div', 'legend');
  #axis = element('div', 'axis');
  #lanes = element('div', 'lanes');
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

  /** @param {(changes: {range?: string, lane?: string}) => void} select */
  constructor(select) {
    this.select = select;
    this.element = element(
      'div',
      { class: 'timeline', pointerdown: (event) => this.#onPress(event) },
      element('div', 'lane ruler', this.#legend, this.#axis),
      this.#lanes,
      this.#overlay,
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
    const { profile, lane, steps } = (this.#selection = selection);
    const width = this.#axis.clientWidth;

    this.#isOffCpu = isOffCpu;
    if (!width) return;
    if (this.#hasNewLanes(profile, lane, width, isOffCpu, theme.get('text'))) {
      const present = statesShown(profile).filter(({ kind }) =>
        profile.everything.children.some((guest) => activityOf(profile, guest)[kind].some(Boolean)),
      );

      this.#reveal(lane);
      fill(
        this.#legend,
        ...legendItems(present.map(({ name }) => [name, profile.countedEvent ?? name])),
      );
      fill(this.#axis, ...axisTicks(profile, width));
      this.#showLanes(selection);
      this.#lanes.querySelector('[aria-pressed=true]')?.scrollIntoView({ block: 'nearest' });
      this.#overlay.style.width = `${width}px`;
    }
    this.#showWindow(selection, steps);
  }

  /** @param {Lane} lane */
  #reveal(lane) {
    for (let child = lane; child.parent; child = child.parent) {
      const needed = child.parent.children.indexOf(child) + 1;

      if (needed > this.#childrenShown(child.parent))
        this.#opened.set(child.parent.key, needed + LANES_AT_A_TIME);
    }
  }

  /**
   * A lane starts open if it has no siblings, unless it would only repeat itself.
   * @param {Lane} lane
   */
  #childrenShown({ key, parent, children }) {
    const startsOpen =
      !parent || (parent.children.length === 1 && (!parent.parent || children.length > 1));

    return this.#opened.get(key) ?? (startsOpen ? LANES_AT_A_TIME : 0);
  }

  /**
   * @param {Selection} selection
   * @param {Lane} lane
   * @param {number} count
   */
  #open(selection, lane, count) {
    this.#opened.set(lane.key, count);
    this.#showLanes(selection);
  }

  /** @param {Selection} selection */
  #showLanes(selection) {
    const buttons = () => [...this.#lanes.querySelectorAll('button')];
    const focused = buttons().findIndex((candidate) => candidate === document.activeElement);

    fill(this.#lanes, ...this.#rowsUnder(selection, selection.profile.everything));
    buttons()[focused]?.focus();
  }

  /**
   * @param {Selection} selection
   * @param {Lane} parent
   * @returns {HTMLElement[]}
   */
  #rowsUnder(selection, parent) {
    const count = this.#childrenShown(parent);
    const rest = parent.children.length - count;
    const rows = parent.children
      .slice(0, count)
      .flatMap((lane) => [this.#row(selection, lane), ...this.#rowsUnder(selection, lane)]);
    const more = () => this.#open(selection, parent, count + 5 * LANES_AT_A_TIME);

    if (!count || rest <= 0) return rows;
    return [
      ...rows,
      element(
        'div',
        `lane depth-${parent.lineage.length + 1}`,
        element('div', 'label', button(`${countText(rest)} more…`, more, { class: 'name faint' })),
      ),
    ];
  }

  /**
   * @param {Selection} selection
   * @param {Lane} lane
   */
  #row(selection, lane) {
    const [isOpen, isChosen] = [this.#childrenShown(lane) > 0, lane === selection.lane];
    const isLeftOut = selection.lane.parent && !lane.lineage.includes(selection.lane);
    const canvas = element('canvas', {
      pointermove: (event) => this.#describe(selection, lane, event),
      pointerleave: hideTooltip,
    });
    const top = drawLane(canvas, selection.profile, lane, this.#axis.clientWidth, this.#isOffCpu);
    const twisty = button('', () => this.#open(selection, lane, isOpen ? 0 : LANES_AT_A_TIME), {
      class: 'twisty',
      disabled: !lane.children.length,
      'aria-expanded': `${isOpen}`,
      'aria-label': `Inside ${lane.name}`,
    });
    const name = element(
      'button',
      {
        class: 'name',
        title: lane.name,
        'aria-pressed': `${isChosen}`,
        click: () => this.select({ lane: isChosen ? '' : lane.key }),
      },
      element('span', {}, lane.name),
      element('small', {}, lane.detail),
    );
    const scale = element('small', { title: 'The top of this chart, in threads at once' }, top);

    return element(
      'div',
      `lane depth-${lane.lineage.length}${isLeftOut ? ' left-out' : ''}`,
      element('div', 'label', twisty, name, scale),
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
   * @param {Lane} lane
   * @param {PointerEvent} event
   */
  #describe(selection, lane, event) {
    const { profile } = selection;
    const stride = columnSteps(profile, this.#axis.clientWidth);
    const first = Math.floor(this.#stepAt(selection, event) / stride) * stride;
    const [start, end] = [profile.timeOf(first), profile.timeOf(first + stride)];
    const rows = statesShown(profile).flatMap(({ kind, name }) => {
      const mean = meanOf(activityOf(profile, lane)[kind], first, first + stride);
      const counted = profile.countedEvent;
      const text = counted ? countText(mean * stride) : `${mean.toFixed(2)} threads`;

      return mean ? [[element('span', {}, swatch(lookNamed(name)), counted ?? name), text]] : [];
    });
    const wasSampled = lane.coverage.some(([from, to]) => from < end && to > start);

    if (event.buttons) hideTooltip();
    else
      showTooltip(
        event,
        `${lane.name} ${lane.detail}`,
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

      this.select({ range: profile.rangeOf([event.shiftKey ? first : first + last - end, last]) });
    };

    dispatchKey(event, { ArrowLeft: () => nudge(-stride), ArrowRight: () => nudge(stride) });
  }
}
