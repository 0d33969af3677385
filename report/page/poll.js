// An answer of the server's that is asked for again and again, and knows when it is out of date.

import { changeDetector } from './dom.js';

/** The server gets this many times as long to rest as an answer took it. */
const REST_FACTOR = 3;
/** How much later than expected an answer may come. */
const GRACE = 5000;

/** @template Value */
export class Poll {
  /** @type {Value | undefined} */
  value;
  /** @type {unknown} why the last attempt failed */
  failure;
  /** When the value came, in milliseconds since 1970. */
  time = 0;
  #dueAt = 0;
  #staleAt = Infinity;
  /** @type {Promise<Value> | undefined} */
  #awaited;
  #hasNewQuestion = changeDetector();
  #hasNewGeneration = changeDetector();

  /** @param {() => void} onChange */
  constructor(onChange) {
    this.onChange = onChange;
  }

  /** Also if nothing was asked for a while, as in a hidden tab, or if the server hangs. */
  get isStale() {
    return Boolean(this.value) && (Boolean(this.failure) || Date.now() > this.#staleAt);
  }

  /**
   * Loads it if that is due, and never twice at once.
   * @param {object} wish
   * @param {string} wish.question the answer to another is dropped
   * @param {number} wish.generation with a new one it is due at once
   * @param {number} wish.interval in milliseconds
   * @param {() => Promise<Value>} wish.load
   */
  advance({ question, generation, interval, load }) {
    if (this.#hasNewQuestion(question)) {
      this.value = this.failure = this.#awaited = undefined;
      this.#dueAt = 0;
    }
    if (this.#awaited) return;
    if (this.#hasNewGeneration(generation) || Date.now() >= this.#dueAt)
      this.#await(load(), interval);
  }

  /**
   * @param {Promise<Value>} answer
   * @param {number} interval
   */
  async #await(answer, interval) {
    const began = performance.now();

    this.#awaited = answer;

    const [outcome] = await Promise.allSettled([answer]);
    const [now, took] = [Date.now(), performance.now() - began];

    if (this.#awaited !== answer) return;
    this.#awaited = undefined;
    if (outcome.status === 'fulfilled') {
      [this.value, this.failure, this.time] = [outcome.value, undefined, now];
      this.#dueAt = now + Math.max(interval, REST_FACTOR * took);
      this.#staleAt = this.#dueAt + 2 * took + GRACE;
    } else {
      this.failure = outcome.reason;
      this.#dueAt = now + interval;
    }
    this.onChange();
  }
}
