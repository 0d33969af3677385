// Where profiles come from: the server, or the file that this page is.

import { button, element, placeholder } from './dom.js';
import { sentenceText } from './format.js';
import { Profile } from './profile.js';

/** @typedef {import('./schema.js').SourceData} SourceData */

const PROFILES_KEPT = 3;
const UNAUTHORIZED = 401;

export class Failure extends Error {
  /**
   * @param {string} message
   * @param {string | null} remedy
   */
  constructor(message, remedy) {
    super(message);
    this.remedy = remedy;
  }
}

/**
 * @param {string} title
 * @param {unknown} failure
 * @param {() => void} [retry]
 */
export function failureNotice(title, failure, retry) {
  const notice = placeholder(
    title,
    sentenceText(failure instanceof Error ? failure.message : `${failure}`),
    failure instanceof Failure &&
      failure.remedy &&
      element('span', 'faint', sentenceText(failure.remedy)),
    retry && button('Try again', retry),
  );

  notice.classList.add('failed');
  return notice;
}

class Api {
  #embedded = [...document.querySelectorAll('script[data-source]')];
  /** @type {Map<string, Promise<Profile>>} */
  #profiles = new Map();
  isOffline = this.#embedded.length > 0;
  /** @type {SourceData[]} */
  sources = this.#embedded.map((script) => {
    const id = script.getAttribute('data-source') ?? '';

    return {
      id,
      name: id || 'current',
      kind: 'recording',
      state: 'ready',
      error: null,
      remedy: null,
    };
  });
  /** Goes up whenever what was loaded should be loaded again. */
  generation = 0;
  onLoggedOut = () => {};

  /**
   * @param {string} path
   * @param {Record<string, string> | URLSearchParams} [parameters]
   * @param {RequestInit} [options]
   */
  async call(path, parameters = {}, options = {}) {
    const response = await fetch(`${path}?${new URLSearchParams(parameters)}`, options).catch(
      () => {
        throw new Failure(
          'the server does not answer',
          'check that virtprof, and any SSH tunnel to it, is still running',
        );
      },
    );
    const body = await response.json().catch(() => undefined);

    if (response.status === UNAUTHORIZED) this.onLoggedOut();
    if (!response.ok || !body)
      throw new Failure(
        body?.error ?? `the server's answer (${response.status}) cannot be read`,
        body?.remedy,
      );
    return body;
  }

  async loadSources() {
    if (!this.isOffline) this.sources = (await this.call('api/sources')).sources;
  }

  /** @param {string} id */
  source(id) {
    return this.sources.find((source) => source.id === id);
  }

  /** @param {URLSearchParams} query */
  profile(query) {
    const profile = this.#profiles.get(`${query}`) ?? this.#load(query);

    this.#profiles.delete(`${query}`);
    this.#profiles.set(`${query}`, profile);
    if (this.#profiles.size > PROFILES_KEPT) this.#profiles.delete([...this.#profiles.keys()][0]);
    return profile;
  }

  /** @param {URLSearchParams} query */
  async #load(query) {
    if (!this.isOffline) return new Profile(await this.call('api/profile', query));

    const script =
      this.#embedded[this.sources.findIndex(({ id }) => id === (query.get('source') ?? ''))];

    if (!script)
      throw new Failure(
        'this file has no such profile',
        'open it without the part of the address from # on',
      );
    return new Profile(JSON.parse(script.textContent ?? ''));
  }

  /**
   * @param {URLSearchParams} query
   * @returns {Promise<import('./schema.js').SummaryData>}
   */
  async summary(query) {
    return this.isOffline ? (await this.profile(query)).summary : this.call('api/summary', query);
  }

  refresh() {
    this.#profiles.clear();
    this.generation++;
  }
}

export const api = new Api();
