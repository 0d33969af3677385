// One of the server's reports, for a view that is drawn again once it has come.

import { api, failureNotice } from './api.js';
import { changeDetector, placeholder } from './dom.js';
import { state } from './url_state.js';

export class RemoteReport {
  #hasNewQuery = changeDetector();
  /** @type {import('./schema.js').ReportData | HTMLElement} */
  #outcome = placeholder('Loading…');

  /** @param {string} subject what the report is, for a failure's title */
  constructor(subject) {
    this.subject = subject;
  }

  /**
   * The report, or what stands in its place for now.
   * @param {URLSearchParams} query
   */
  get(query) {
    if (this.#hasNewQuery(`${query}`, api.generation)) this.#load(query);
    return this.#outcome;
  }

  /** @param {URLSearchParams} query */
  async #load(query) {
    const waiting = (this.#outcome = placeholder('Loading…'));
    const retry = () => {
      this.#load(query);
      state.redraw();
    };
    const outcome = await api
      .call('api/report', query)
      .catch((failure) => failureNotice(`${this.subject} cannot be loaded`, failure, retry));

    if (this.#outcome !== waiting) return;
    this.#outcome = outcome;
    state.redraw();
  }
}
