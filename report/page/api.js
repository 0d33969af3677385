// Where profiles come from: the server, or the file that this page is.

import { button, element, placeholder } from './dom.js';
import { pluralText, sentenceText } from './format.js';
import { UNAUTHORIZED, fetchWithPageKey } from './page_key.js';
import { Profile } from './profile.js';

/** @typedef {import('./schema.js').SourceData} SourceData */

const PROFILES_KEPT = 3;

class Failure extends Error {
  /**
   * @param {string} message
   * @param {string | null} remedy
   */
  constructor(message, remedy) {
    super(message);
    this.remedy = remedy;
  }
}

/** @param {unknown} failure */
export function failureText(failure) {
  const remedy = failure instanceof Failure && failure.remedy;

  return [failure instanceof Error ? failure.message : `${failure}`, ...(remedy ? [remedy] : [])]
    .map(sentenceText)
    .join(' ');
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

/** @param {Response} response */
function unreadable({ status }) {
  return new Failure(`the server's answer (${status}) cannot be read`, null);
}

/**
 * @param {URLSearchParams} query
 * @param {URLSearchParams} base
 */
export function addBase(query, base) {
  query.set('base.source', 'main');
  for (const [key, value] of base) query.set(`base.${key}`, value);
}

class Api {
  #embedded = [...document.querySelectorAll('script[data-source]')];
  /** @type {Map<string, Promise<Profile[]>>} */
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
  /** What `report` was asked for when it wrote this file, as keys of the state. */
  start = Object.fromEntries(new URLSearchParams(document.body.dataset.start));
  /** @type {import('./schema.js').ReportData | undefined} its report, if it has a spread between runs */
  comparison =
    JSON.parse(document.getElementById('comparison')?.textContent ?? 'null') ?? undefined;
  /** Goes up whenever what was loaded should be loaded again. */
  generation = 0;
  onLoggedOut = () => {};

  /**
   * @param {string} path
   * @param {Record<string, string> | URLSearchParams} [parameters]
   * @param {RequestInit} [options]
   */
  async call(path, parameters = {}, options = {}) {
    const response = await this.#fetch(path, parameters, options);

    return response.json().catch(() => Promise.reject(unreadable(response)));
  }

  /**
   * @param {string} path
   * @param {URLSearchParams} parameters
   */
  async file(path, parameters) {
    const response = await this.#fetch(path, parameters, {});

    return response.blob().catch(() => Promise.reject(unreadable(response)));
  }

  /**
   * @param {string} path
   * @param {Record<string, string> | URLSearchParams} parameters
   * @param {RequestInit} options
   */
  async #fetch(path, parameters, options) {
    const url = `${path}?${new URLSearchParams(parameters)}`;
    const response = await fetchWithPageKey(url, options).catch(() => {
      throw new Failure(
        'the server does not answer',
        'check that virtprof, and any SSH tunnel to it, is still running',
      );
    });

    if (response.ok) return response;

    const body = await response.json().catch(() => undefined);

    if (response.status === UNAUTHORIZED) this.onLoggedOut();
    throw body?.error ? new Failure(body.error, body.remedy) : unreadable(response);
  }

  async loadSources() {
    if (!this.isOffline) this.sources = (await this.call('api/sources')).sources;
    else if (this.sources.length > 1)
      await Promise.all(this.sources.map((source) => this.#name(source)));
  }

  /** @param {SourceData} source one side of the comparison that this file holds */
  async #name(source) {
    const { context, summary } = await this.profile(
      new URLSearchParams(source.id && { source: source.id }),
    );
    const guests =
      summary.guests.length === 1
        ? summary.guests[0].name
        : pluralText(summary.guests.length, 'guest');

    source.name = `${context.source ?? guests} (${source.id || 'current'})`;
  }

  /** @param {string} id */
  source(id) {
    return this.sources.find((source) => source.id === id);
  }

  /** @param {URLSearchParams} query */
  async profile(query) {
    return (await this.#cached(`${query}`, async () => [await this.#load(query)]))[0];
  }

  /**
   * The two sides of a comparison, in which the same function has the same name.
   * @param {URLSearchParams} base
   * @param {URLSearchParams} current
   */
  pair(base, current) {
    const query = new URLSearchParams(current);

    if (this.isOffline) return Promise.all([this.profile(base), this.profile(current)]);
    if (`${base}` !== `${current}`) addBase(query, base);
    return this.#cached(`pair ${query}`, async () => {
      const data = await this.call('api/pair', query);
      const profile = new Profile(data.current, current);

      return [data.base ? new Profile(data.base, base) : profile, profile];
    });
  }

  /**
   * @param {string} key
   * @param {() => Promise<Profile[]>} load
   */
  #cached(key, load) {
    const profiles = this.#profiles.get(key) ?? load();

    this.#profiles.delete(key);
    this.#profiles.set(key, profiles);
    if (this.#profiles.size > PROFILES_KEPT) this.#profiles.delete([...this.#profiles.keys()][0]);
    return profiles;
  }

  /** @param {URLSearchParams} query */
  async #load(query) {
    if (!this.isOffline) return new Profile(await this.call('api/profile', query), query);

    const script =
      this.#embedded[this.sources.findIndex(({ id }) => id === (query.get('source') ?? ''))];

    if (!script)
      throw new Failure(
        'this file has no such profile',
        'open it without the part of the address from # on',
      );
    return new Profile(JSON.parse(script.textContent ?? ''), query);
  }

  /**
   * @param {URLSearchParams} query
   * @returns {Promise<import('./schema.js').SummaryData>}
   */
  async summary(query) {
    return this.isOffline ? (await this.profile(query)).summary : this.call('api/summary', query);
  }

  refresh() {
    if (!this.isOffline) this.#profiles.clear();
    this.generation++;
  }
}

export const api = new Api();
