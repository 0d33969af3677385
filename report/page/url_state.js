// The whole view is in the URL's fragment, so it can be sent to others and Back undoes a change.

/** @typedef {Record<string, string>} Changes an empty value takes a key away */

class ViewState {
  #values = new URLSearchParams(location.hash.slice(1));
  #listener = () => {};

  /** @param {() => void} listener */
  listen(listener) {
    this.#listener = listener;
    addEventListener('hashchange', () => {
      this.#values = new URLSearchParams(location.hash.slice(1));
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
    if (this.#apply(changes)) history.pushState(null, '', `#${this.#values}`);
    this.#listener();
  }

  /**
   * Makes a change too small for the history, such as a letter typed.
   * @param {Changes} changes
   */
  replace(changes) {
    if (this.#apply(changes)) history.replaceState(null, '', `#${this.#values}`);
    this.#listener();
  }

  /**
   * Leaves this view for another.
   * @param {Changes} values
   */
  open(values) {
    this.set({ ...Object.fromEntries(this.keys().map((key) => [key, ''])), ...values });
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
