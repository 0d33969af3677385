// One profile and the part of it that is selected. A comparison has two of these.

import { api, failureNotice } from './api.js';
import { button, changeDetector, element, fill, placeholder } from './dom.js';
import { spanText } from './format.js';
import { hasRange } from './profile.js';
import { QueryBar, queryOf } from './query_bar.js';
import { bannersOf, filtersText, statsOf } from './summary.js';
import { boundsOf, compareWithBefore, hasTimeBefore, zoomIn, zoomOut } from './time_range.js';
import { Timeline } from './timeline.js';
import { state } from './url_state.js';

/** @typedef {import('./profile.js').Selection} Selection */

export class Side {
  /** @type {import('./profile.js').Profile | undefined} stays on show while the next is loaded */
  #profile;
  /** @type {unknown} */
  #failure;
  /** @type {Promise<import('./profile.js').Profile> | undefined} */
  #loading;
  /** @type {Selection | undefined} */
  selection;
  #hasNewQuery = changeDetector();
  #hasNewSelection = changeDetector();
  #hasNewHeading = changeDetector();
  #origin = element('p', 'origin');
  #stats = element('dl', 'stats');
  #chips = element('div', 'chips');
  #banners = element('div', 'banners');
  timeline = new Timeline((changes, isAdjustment) => this.#select(changes, isAdjustment));

  /**
   * @param {string} title
   * @param {string} prefix of its keys in the state
   */
  constructor(title, prefix) {
    this.prefix = prefix;
    this.query = new QueryBar(prefix);
    this.element = element(
      'section',
      { class: `side ${title.toLowerCase()}`, 'aria-label': title },
      element(
        'div',
        'heading',
        element('h2', {}, title),
        this.query.element,
        this.#origin,
        this.#chips,
        this.#stats,
      ),
      this.#banners,
      this.timeline.element,
    );
  }

  get isLoading() {
    return Boolean(this.#loading);
  }

  /**
   * @param {Record<string, string>} changes
   * @param {boolean} [isAdjustment]
   */
  #select(changes, isAdjustment) {
    const entries = Object.entries(changes).map(([key, value]) => [this.prefix + key, value]);

    state[isAdjustment ? 'adjust' : 'set'](Object.fromEntries(entries));
  }

  /** @param {URLSearchParams[]} queries its own, or else those of both sides, the base's first */
  async #load([first, second]) {
    const loading = (this.#loading = second
      ? api.pair(first, second).then((pair) => pair[this.prefix ? 0 : 1])
      : api.profile(first));
    const [outcome] = await Promise.allSettled([loading]);

    if (this.#loading !== loading) return;
    this.#loading = undefined;
    [this.#profile, this.#failure] =
      outcome.status === 'fulfilled' ? [outcome.value] : [undefined, outcome.reason];
    state.replace(this.#keepRange());
  }

  /** A store's latest minutes move on, but a link to a range in them must still show that range. */
  #keepRange() {
    const range = state.get(`${this.prefix}range`).split('-').map(Number);
    const profile = this.#profile;
    const since = profile?.query.has('latest') && Date.parse(profile.context.since ?? '');

    if (!profile || !since || !(range[0] < range[1] && range[0] < since - profile.step)) return {};

    const end = Math.min(range[1], profile.timeOf(profile.stepCount));

    return { ...boundsOf(this.prefix, [range[0], end]), [`${this.prefix}outer`]: '||' };
  }

  /** So that it is not on show while an unrelated profile loads. */
  forget() {
    this.#profile = undefined;
  }

  /** @param {import('./rules.js').ViewKey} view */
  update(view) {
    const queries = (state.get('view') === 'compare' ? ['base.', ''] : ['']).map(queryOf);
    const [lane, range, outer] = ['lane', 'range', 'outer'].map((key) =>
      state.get(this.prefix + key),
    );
    const profile = this.#profile;

    if (this.#hasNewQuery(api.generation, ...queries.map(String))) this.#load(queries);
    this.element.setAttribute('aria-busy', `${this.isLoading}`);
    this.query.update(profile);
    if (this.#hasNewSelection(profile, lane, range))
      this.selection = profile && {
        profile,
        series: profile.seriesOf(lane),
        steps: profile.stepsOf(range),
      };

    const { selection } = this;

    if (this.#hasNewHeading(selection, view, outer, state.get('view'))) {
      const filters = profile && api.isOffline && filtersText(profile.context);

      fill(this.#origin, filters && `Filtered by ${filters}`);
      fill(this.#stats, ...(selection ? statsOf(selection, view) : []));
      fill(this.#banners, ...(profile ? bannersOf(profile, this.prefix) : []));
      fill(
        this.#chips,
        ...(selection ? this.#chipsOf(selection) : []),
        outer && button('Zoom out', () => zoomOut(this.prefix)),
      );
    }
    this.timeline.element.hidden = !profile?.summary.start;
    if (selection) this.timeline.show(selection, view !== 'on_cpu');
  }

  /** @param {Selection} selection */
  #chipsOf(selection) {
    const { profile, series, steps } = selection;
    const [start, end] = steps.map((step) => profile.timeOf(step));
    const chip = (/** @type {string} */ label, /** @type {string} */ key) =>
      button(label, () => this.#select({ [key]: '' }), { class: 'chip', title: `Clear: ${label}` });
    const lane = series.parent && chip(`${series.name} ${series.detail}`, 'lane');

    if (!hasRange(selection)) return [lane];
    if (start === end) return [lane, chip('A range outside this profile', 'range')];
    return [
      lane,
      chip(spanText(start, end), 'range'),
      !api.isOffline &&
        button('Zoom in', () => zoomIn(this.prefix, [start, end]), {
          title: 'Load only this range, in finer steps',
        }),
      state.get('view') !== 'compare' &&
        hasTimeBefore(profile, start) &&
        button('Compare with before', () => compareWithBefore(profile, series.key, [start, end]), {
          title: 'Compare this range with the one of the same length before it',
        }),
    ];
  }

  /** What to show while there is no selection. */
  emptyNotice() {
    if (this.#loading) return placeholder('Loading…');
    return failureNotice('The profile cannot be loaded', this.#failure, () => {
      api.refresh();
      state.redraw();
    });
  }
}
