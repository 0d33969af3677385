// The page's one state. It lives in the URL's fragment, so it can be sent to others and Back undoes
// a step. What is shown and what is exported both follow from it: no view keeps a choice of its own.
//
// The keys of the fleet start with "fleet.", and those of a comparison's base with "base.". A view
// reads no key of another's.

/** @typedef {Record<string, string>} Changes an empty value takes a key away */

/** @param {string} key */
function outlastsProfile(key) {
  return key === 'theme' || key.startsWith('fleet.');
}

class ViewState {
  #values = new URLSearchParams(location.hash.slice(1));
  #listener = () => {};
  /** The keys of the last step, if adjust() may still add to it. */
  #adjusted = '';
  /** Goes up with each open(), after which nothing that was loaded before may be shown. */
  visit = 0;

  /** @param {() => void} listener */
  listen(listener) {
    this.#listener = listener;
    addEventListener('hashchange', () => {
      this.#values = new URLSearchParams(location.hash.slice(1));
      this.#adjusted = '';
      listener();
    });
  }

  /** @param {string} key */
  get(key) {
    return this.#values.get(key) ?? '';
  }

  keys() {
    return [...this.#values.keys()];
  }

  /**
   * Takes a step that Back undoes.
   * @param {Changes} changes
   */
  set(changes) {
    this.#adjusted = '';
    if (this.#apply(changes)) history.pushState(null, '', `#${this.#values}`);
    this.#listener();
  }

  /**
   * Makes one step of a run of changes to the same keys, such as the letters of a word.
   * @param {Changes} changes
   */
  adjust(changes) {
    const keys = `${Object.keys(changes)}`;

    if (this.#apply(changes)) {
      history[keys === this.#adjusted ? 'replaceState' : 'pushState'](null, '', `#${this.#values}`);
      this.#adjusted = keys;
    }
    this.#listener();
  }

  /**
   * Corrects the step that was last taken.
   * @param {Changes} changes
   */
  replace(changes) {
    if (this.#apply(changes)) history.replaceState(null, '', `#${this.#values}`);
    this.#listener();
  }

  /**
   * Opens a profile with these keys and no others, as it is now: `open({ guest })` gives that
   * guest's latest minutes, whatever was shown before. The theme and the fleet's keys stay.
   * @param {Changes} values
   */
  open(values) {
    const dropped = this.keys().filter((key) => !outlastsProfile(key));

    this.visit++;
    this.set({ ...Object.fromEntries(dropped.map((key) => [key, ''])), ...values });
  }

  /**
   * A link to this state with more keys.
   * @param {Changes} added
   */
  linkWith(added) {
    return `#${new URLSearchParams({ ...Object.fromEntries(this.#values), ...added })}`;
  }

  /** For when something that the page waited for has come. */
  redraw() {
    this.#listener();
  }

  /** @param {Changes} changes */
  #apply(changes) {
    const before = `${this.#values}`;

    for (const [key, value] of Object.entries(changes)) {
      if (value) this.#values.set(key, value);
      else this.#values.delete(key);
    }
    return `${this.#values}` !== before;
  }
}

export const state = new ViewState();
