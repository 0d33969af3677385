// The dialog that has an agent record some of its guest's processes.

import { api, failureNotice, Failure } from './api.js';
import { button, element, fill, placeholder, showDialog } from './dom.js';
import { shareText } from './format.js';
import { state } from './url_state.js';
import { Table } from './table.js';

/** @typedef {import('./schema.js').ProcessData} ProcessData */

const POLL_INTERVAL = 300;

/**
 * @param {string} title
 * @param {Record<string, string | number | boolean>} attributes
 */
function setting(title, attributes) {
  return element('label', 'field', element('span', {}, title), element('input', attributes));
}

export class RecordDialog {
  /** @type {Set<number>} */
  #chosen = new Set();
  #content = element('div', 'recorder');
  #start = element('button', { class: 'primary', disabled: true }, 'Start recording');

  /** @param {string} guest */
  constructor(guest) {
    this.guest = guest;
    this.dialog = showDialog(`Record in ${guest}`, this.#content);
  }

  async ask() {
    fill(this.#content, placeholder('Asking for its processes…'));
    try {
      fill(
        this.#content,
        this.#form((await api.call('api/processes', { guest: this.guest })).processes),
      );
      this.#content.querySelector('input')?.focus();
    } catch (failure) {
      fill(
        this.#content,
        failureNotice('The processes cannot be listed', failure, () => this.ask()),
      );
    }
  }

  /** @returns {import('./table.js').Column<ProcessData>[]} */
  #columns() {
    const box = (/** @type {ProcessData} */ { pid, name }) =>
      element(
        'label',
        {},
        element('input', {
          type: 'checkbox',
          value: pid,
          checked: this.#chosen.has(pid),
          change: () => {
            if (!this.#chosen.delete(pid)) this.#chosen.add(pid);
            this.#start.disabled = !this.#chosen.size;
          },
        }),
        name,
      );

    return [
      { key: 'name', title: 'Process', isText: true, value: ({ name }) => name, cell: box },
      {
        key: 'user',
        title: 'User',
        width: 130,
        isText: true,
        value: ({ user }) => user,
        cell: ({ user }) => user,
      },
      { key: 'pid', title: 'PID', width: 90, value: ({ pid }) => pid, cell: ({ pid }) => `${pid}` },
      {
        key: 'cpu',
        title: 'CPU',
        width: 90,
        value: (row) => row.cpu_share,
        cell: (row) => shareText(row.cpu_share),
      },
    ];
  }

  /** @param {ProcessData[]} processes */
  #form(processes) {
    let sort = 'cpu';
    const search = element('input', {
      type: 'search',
      placeholder: 'Find a process',
      'aria-label': 'Find a process',
      input: () => list(),
    });
    /** @type {Table<ProcessData>} */
    const table = new Table('Processes', { sort: (next) => list(next) });
    /** @type {(next?: string) => void} */
    const list = (next = sort) =>
      table.show({
        columns: this.#columns(),
        sort: (sort = next),
        emptyText: 'No process matches.',
        rows: processes.filter(({ pid, name, user }) =>
          `${pid} ${name} ${user}`.toLowerCase().includes(search.value.toLowerCase()),
        ),
      });
    const form = element(
      'form',
      {
        submit: (event) => {
          event.preventDefault();
          this.#record(new FormData(form));
        },
      },
      search,
      table.element,
      element(
        'footer',
        {},
        setting('Seconds', {
          name: 'duration',
          type: 'number',
          value: 10,
          min: 1,
          max: 600,
          required: true,
        }),
        setting('Hz', {
          name: 'frequency',
          type: 'number',
          value: 999,
          min: 1,
          max: 10000,
          required: true,
        }),
        element(
          'label',
          {},
          element('input', { name: 'off-cpu', type: 'checkbox', value: '1' }),
          'Waits too',
        ),
        this.#start,
      ),
    );

    list();
    return form;
  }

  /** @param {FormData} settings */
  async #record(settings) {
    const order = new URLSearchParams({ guest: this.guest, pid: [...this.#chosen].join() });

    settings.forEach((value, key) => order.set(key, `${value}`));
    try {
      const { id } = await api.call('api/record', order, { method: 'POST' });

      await this.#await(id, 1000 * Number(order.get('duration')));
      if (this.dialog.open) state.open({ source: id, theme: state.get('theme') });
      this.dialog.close();
    } catch (failure) {
      fill(
        this.#content,
        failureNotice('The recording failed', failure, () => this.ask()),
      );
    }
  }

  /**
   * @param {string} id
   * @param {number} duration
   */
  async #await(id, duration) {
    const [progress, began] = [element('progress', { max: duration }), Date.now()];
    const finish = () => api.call('api/finish', { source: id }, { method: 'POST' });

    fill(this.#content, placeholder('Recording…', progress, button('Finish now', finish)));
    do {
      progress.value = Date.now() - began;
      await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL));
      await api.loadSources();
    } while (api.source(id)?.state === 'recording');

    const { error, remedy = null } = api.source(id) ?? { error: 'the server no longer has it' };

    if (error) throw new Failure(error, remedy);
  }
}
