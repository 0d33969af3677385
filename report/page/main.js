// The frame of the page. Every change goes to the state, and render() brings the page in line.

import { Analysis } from './analysis.js';
import { api, failureNotice } from './api.js';
import { showKeys } from './dialogs.js';
import { button, changeDetector, dispatchKey, element, fill } from './dom.js';
import { followExportLink, showExports } from './export_dialog.js';
import { Fleet } from './fleet.js';
import { loginForm } from './login.js';
import { takePageKeyFromAddress } from './page_key.js';
import { theme } from './styles.js';
import { QUERY_KEYS } from './query_bar.js';
import { viewAsked } from './request.js';
import { Side } from './side.js';
import { chooseTime, invert } from './toolbar.js';
import { state } from './url_state.js';
import { hideTooltip } from './tooltip.js';

const VIEWS = [
  ['', 'Profile'],
  ['compare', 'Compare'],
  ['fleet', 'Fleet'],
];
const PREFERS_DARK = matchMedia('(prefers-color-scheme: dark)');

class Page {
  #current = new Side('Current', '');
  #base = new Side('Base', 'base.');
  #analysis = new Analysis();
  #fleet = new Fleet();
  #tabs = VIEWS.map(([view, title]) => button(title, () => this.#go(view)));
  #exportButton = button('Export', () => this.#export(), { class: 'quiet' });
  #main = element('main');
  #hasNewTheme = changeDetector();
  #hasNewVisit = changeDetector();
  #isLoggedOut = false;

  async start() {
    fill(document.body, this.#header(), this.#main);
    this.#applyTheme();
    api.onLoggedOut = () => {
      if (!this.#isLoggedOut) fill(document.body, loginForm());
      this.#isLoggedOut = true;
    };
    try {
      if (!api.isOffline) takePageKeyFromAddress();
      await api.loadSources();
    } catch (failure) {
      fill(
        this.#main,
        failureNotice('There is nothing to show', failure, () => location.reload()),
      );
      return;
    }
    if (api.isOffline && !state.keys().length) state.replace(api.start);
    state.listen(() => this.render());
    PREFERS_DARK.addEventListener('change', () => this.render());
    addEventListener('keydown', (event) => this.#onKey(event));
    this.render();
  }

  #header() {
    const quiet = { class: 'quiet' };

    return element(
      'header',
      {},
      element('h1', {}, 'virtprof'),
      element('nav', {}, ...this.#tabs),
      !api.isOffline && button('Refresh', () => this.#refresh(), quiet),
      !api.isOffline && this.#exportButton,
      button('Theme', () => this.#switchTheme(), quiet),
      button('Keys', showKeys, quiet),
    );
  }

  /**
   * A new comparison starts with the same data on both sides.
   * @param {string} view
   */
  #go(view) {
    const isNew = view === 'compare' && !state.keys().some((key) => key.startsWith('base.'));
    const base = isNew
      ? [...QUERY_KEYS, 'outer'].map((key) => [`base.${key}`, state.get(key)])
      : [];

    state.set({ view, ...Object.fromEntries(base) });
  }

  async #refresh() {
    if (api.isOffline) return;
    // If the server is gone, loading the profile fails too, and says so.
    await api.loadSources().catch(() => {});
    api.refresh();
    this.render();
  }

  #export() {
    const { shown, tables } = this.#analysis;

    if (shown && !this.#exportButton.disabled) showExports(shown, tables.by);
  }

  #forget() {
    api.refresh();
    this.#current.forget();
    this.#base.forget();
  }

  #isDark() {
    return state.get('theme') ? state.get('theme') === 'dark' : PREFERS_DARK.matches;
  }

  #switchTheme() {
    state.replace({ theme: this.#isDark() ? 'light' : 'dark' });
  }

  #applyTheme() {
    if (!this.#hasNewTheme(this.#isDark())) return;
    document.documentElement.dataset.theme = this.#isDark() ? 'dark' : 'light';
    theme.clear();
  }

  /**
   * Leaves in place what is already there, so that it keeps its focus and scroll position.
   * @param {HTMLElement[]} parts
   */
  #arrange(...parts) {
    for (const child of [...this.#main.children]) {
      if (!parts.some((part) => part === child)) child.remove();
    }
    parts.forEach(
      (part, i) =>
        part.isConnected || this.#main.insertBefore(part, this.#main.children[i] ?? null),
    );
  }

  render() {
    const [view] = VIEWS.find(([name]) => name === state.get('view')) ?? VIEWS[0];

    if (state.get('export') && !api.isOffline) {
      followExportLink(new URLSearchParams(state.get('export')));
      state.replace({ export: '' });
      return;
    }
    if (this.#hasNewVisit(state.visit)) this.#forget();
    this.#applyTheme();
    hideTooltip();
    this.#main.className = view;
    this.#exportButton.hidden = view === 'fleet';
    this.#tabs.forEach((tab, i) => tab.setAttribute('aria-current', `${VIEWS[i][0] === view}`));
    if (view === 'fleet') {
      this.#arrange(this.#fleet.element);
      this.#fleet.update();
    } else {
      this.#renderProfiles(view ? [this.#base, this.#current] : [this.#current]);
    }
  }

  /** @param {Side[]} sides */
  #renderProfiles(sides) {
    const view = viewAsked((key) => state.get(key));

    for (const side of sides) side.update(view);

    const unloaded = sides.find(({ selection }) => !selection);
    const isLoading = sides.some((side) => side.isLoading);
    const [current, base] = sides.map(({ selection }) => selection).reverse();
    const lacksView = (/** @type {Side} */ { selection }) =>
      selection?.profile.summary.start &&
      (!selection.profile.hasWaits || (view === 'wall' && selection.profile.countedEvent));

    // The address must not ask for waits beside a page that has none to show.
    if (view !== 'on_cpu' && !isLoading && sides.every(lacksView)) {
      state.replace({ 'off-cpu': '', wall: '' });
      return;
    }
    this.#exportButton.disabled = api.isOffline || isLoading || Boolean(unloaded);
    this.#analysis.element.setAttribute('aria-busy', `${isLoading}`);
    this.#arrange(
      ...sides.map((side) => side.element),
      unloaded ? unloaded.emptyNotice() : this.#analysis.element,
    );
    if (!unloaded && current) this.#analysis.show(view, current, base);
  }

  #stepBack() {
    const keys = [['search'], ['zoom'], ['selected'], ['range', 'lane']].find((group) =>
      group.some((key) => state.get(key)),
    );

    state.set(Object.fromEntries((keys ?? []).map((key) => [key, ''])));
  }

  /** @param {KeyboardEvent} event */
  #onKey(event) {
    if (this.#isLoggedOut || document.querySelector('dialog[open]')) return;
    if (
      event.target instanceof HTMLElement &&
      event.target.matches('input:not([type=checkbox]), select')
    ) {
      if (event.key === 'Escape') event.target.blur();
      if (event.key === 'Escape' && event.target === this.#analysis.toolbar.search)
        state.adjust({ search: '' });
      return;
    }
    dispatchKey(event, {
      ...Object.fromEntries(VIEWS.map(([view], i) => [i + 1, () => this.#go(view)])),
      '/': () =>
        /** @type {HTMLInputElement | null} */ (document.querySelector('[type=search]'))?.select(),
      '?': showKeys,
      ...(this.#analysis.element.isConnected && {
        i: () => invert(!state.get('inverted')),
        w: () =>
          this.#current.selection?.profile.hasWaits &&
          chooseTime(state.get('off-cpu') ? '' : 'off-cpu'),
        s: () => this.#current.timeline.focus(),
        e: () => this.#export(),
      }),
      t: () => this.#switchTheme(),
      r: () => this.#refresh(),
      Escape: () => this.#stepBack(),
    });
  }
}

new Page().start();
