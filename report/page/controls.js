// Controls that hold no value of their own: each shows what it is given, and reports a choice.

import { button, changeDetector, element, fill } from './dom.js';
import { state } from './url_state.js';

/** @typedef {[value: string, label: string]} Choice */

/** A row of buttons, of which one is pressed. It hides where there is no choice to make. */
export class Switch {
  /** @type {Map<string, HTMLButtonElement>} */
  #buttons = new Map();
  #hasNewChoices = changeDetector();

  /**
   * @param {string} name
   * @param {(value: string) => void} choose
   */
  constructor(name, choose) {
    this.choose = choose;
    this.element = element('div', { class: 'switch', role: 'group', 'aria-label': name });
  }

  /**
   * @param {Choice[]} choices
   * @param {string} chosen
   */
  show(choices, chosen) {
    if (this.#hasNewChoices(...choices.flat())) {
      this.#buttons = new Map(
        choices.map(([value, label]) => [value, button(label, () => this.choose(value))]),
      );
      fill(this.element, ...this.#buttons.values());
    }
    this.element.hidden = choices.length < 2;
    this.#buttons.forEach((each, value) =>
      each.setAttribute('aria-pressed', `${value === chosen}`),
    );
  }
}

/** A list that drops down. */
export class Menu {
  #hasNewChoices = changeDetector();

  /**
   * @param {string} name
   * @param {(value: string) => void} choose
   */
  constructor(name, choose) {
    this.element = element('select', {
      'aria-label': name,
      change: ({ target }) => choose(target.value),
    });
  }

  /**
   * @param {Choice[]} choices
   * @param {string} chosen
   */
  show(choices, chosen) {
    if (this.#hasNewChoices(JSON.stringify(choices)))
      fill(this.element, ...choices.map(([value, label]) => new Option(label, value)));
    this.element.hidden = choices.length < 2;
    this.element.value = chosen;
  }
}

/** One of `report`'s flags, which is a key of the state. */
export class Flag {
  /**
   * @param {string} key
   * @param {string} label
   * @param {string} meaning
   */
  constructor(key, label, meaning) {
    this.key = key;
    this.box = element('input', {
      type: 'checkbox',
      name: key,
      change: ({ target }) => state.set({ [key]: target.checked ? '1' : '', zoom: '' }),
    });
    this.element = element('label', { class: 'flag', title: meaning }, this.box, label);
  }

  /** @param {boolean} applies one that is set stays on show in any case */
  show(applies) {
    this.box.checked = Boolean(state.get(this.key));
    this.element.hidden = !applies && !this.box.checked;
  }
}
