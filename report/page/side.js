// One profile and the part of it that is selected. A comparison has two of these.

import { api, failureNotice } from './api.js';
import { button, changeDetector, element, fill, placeholder } from './dom.js';
import { spanText } from './format.js';
import { QueryBar, queryOf } from './query_bar.js';
import { state } from './url_state.js';
import { bannersOf, statsOf } from './summary.js';
import { Timeline } from './timeline.js';

export class Side {
  /** @type {import('./profile.js').Profile | undefined} stays on show while the next is loaded */
  #profile;
  /** @type {unknown} */
  #failure;
  /** @type {Promise<unknown> | undefined} */
  #loading;
  /** @type {import('./profile.js').Selection | undefined} */
  selection;
  #hasNewQuery = changeDetector();
  #hasNewSelection = changeDetector();
  #stats = element('dl', 'stats');
  #chips = element('div', 'chips');
  #banners = element('div', 'banners');
  #timeline = new Timeline((changes) => this.#select(changes));

  /**
   * @param {string} title
   * @param {string} prefix of its keys in the state
   * @param {() => void} onLoad
   */
  constructor(title, prefix, onLoad) {
    this.prefix = prefix;
    this.onLoad = onLoad;
    this.query = new QueryBar(prefix);
    this.element = element(
      'section',
      { class: `side ${title.toLowerCase()}`, 'aria-label': title },
      element(
        'div',
        'heading',
        element('h2', {}, title),
        this.query.element,
        this.#stats,
        this.#chips,
      ),
      this.#banners,
      this.#timeline.element,
    );
  }

  /** @param {Record<string, string>} changes */
  #select(changes) {
    state.set(
      Object.fromEntries(Object.entries(changes).map(([key, value]) => [this.prefix + key, value])),
    );
  }

  /** @param {URLSearchParams} query */
  async #load(query) {
    const loading = (this.#loading = api.profile(query));
    const [outcome] = await Promise.allSettled([loading]);

    if (this.#loading !== loading) return;
    this.#loading = undefined;
    [this.#profile, this.#failure] =
      outcome.status === 'fulfilled' ? [outcome.value] : [undefined, outcome.reason];
    this.onLoad();
  }

  /** So that it is not on show while an unrelated profile loads. */
  forget() {
    this.#profile = undefined;
  }

  /** @param {boolean} isOffCpu */
  update(isOffCpu) {
    const query = queryOf(this.prefix);
    const [profile, range] = [this.#profile, state.get(`${this.prefix}range`)];
    const series = profile?.seriesByKey.get(state.get(`${this.prefix}lane`)) ?? profile?.root;

    // Only one side's build may have DWARF at hand.
    if (state.get('view') === 'compare' && !api.isOffline) query.set('no-inline', '1');
    if (this.#hasNewQuery(`${query}`, api.generation)) this.#load(query);
    this.element.setAttribute('aria-busy', `${Boolean(this.#loading)}`);
    this.query.update(profile);
    if (this.#hasNewSelection(profile, series, range, isOffCpu)) {
      this.selection = profile && series && { profile, series, steps: profile.stepsOf(range) };
      fill(
        this.#stats,
        ...(this.selection
          ? statsOf(this.selection, isOffCpu && this.selection.profile.hasWaits)
          : []),
      );
      fill(this.#chips, ...(this.selection ? this.#chipsOf(this.selection) : []));
      fill(this.#banners, ...(profile ? bannersOf(profile.summary, this.prefix) : []));
    }
    this.#timeline.element.hidden = !profile?.summary.start;
    if (this.selection) this.#timeline.show(this.selection, isOffCpu);
  }

  /** @param {import('./profile.js').Selection} selection */
  #chipsOf({ profile, series, steps }) {
    const hasRange = steps[1] - steps[0] < profile.stepCount;
    const [since, until] = steps.map((step) => new Date(profile.timeOf(step)).toISOString());
    const chip = (/** @type {string} */ label, /** @type {string} */ key) =>
      button(label, () => this.#select({ [key]: '' }), { class: 'chip', title: `Clear: ${label}` });

    return [
      series.parent && chip(`${series.name} ${series.detail}`, 'lane'),
      hasRange && chip(spanText(profile.timeOf(steps[0]), profile.timeOf(steps[1])), 'range'),
      hasRange &&
        !api.isOffline &&
        button('Zoom in', () => this.#select({ since, until, range: '' }), {
          title: 'Load only this range, in finer steps',
        }),
    ];
  }

  /** What to show while there is no selection. */
  emptyNotice() {
    if (this.#loading) return placeholder('Loading…');
    return failureNotice('The profile cannot be loaded', this.#failure, () => {
      api.refresh();
      this.onLoad();
    });
  }
}
