// The dialog that has an agent record some of its guest's processes.

import { api, failureNotice, failureText } from './api.js';
import { button, element, fill, placeholder, showDialog } from './dom.js';
import { shareText } from './format.js';
import { patch } from './patch.js';
import { finishButton, followed, openRecording, outcomeText, progressBar } from './recordings.js';
import { Table } from './table.js';

/** @typedef {import('./schema.js').ProcessData} ProcessData */

const POLL_INTERVAL = 300;
/** An agent lists only its busiest processes. */
const LISTED_AT_MOST = 1000;

/** @param {ProcessData} process */
function titleOf({ name, pid }) {
  return `${name} (${pid})`;
}

/**
 * @param {string} title
 * @param {Record<string, string | number | boolean>} attributes
 */
function setting(title, attributes) {
  return element('label', 'field', element('span', {}, title), element('input', attributes));
}

export class RecordDialog {
  /** @type {ProcessData[]} */
  #processes = [];
  /** @type {Map<number, string>} titles by PID */
  #chosen = new Map();
  #sort = 'cpu';
  #isStarting = false;
  #search = element('input', {
    type: 'search',
    placeholder: 'Find a process',
    'aria-label': 'Find a process',
    input: () => this.#list(),
    keydown: (event) => event.key === 'Enter' && event.preventDefault(),
  });
  /** @type {Table<ProcessData>} */
  #table = new Table('Processes', {
    sort: (sort) => {
      this.#sort = sort;
      this.#list();
    },
  });
  #choice = element('p', 'choice faint');
  #alert = element('p', { class: 'warning', role: 'alert' });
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
      await this.#loadProcesses();
      fill(this.#content, this.#form());
      this.#search.focus();
    } catch (failure) {
      fill(
        this.#content,
        failureNotice('The processes cannot be listed', failure, () => this.ask()),
      );
    }
  }

  async #loadProcesses() {
    this.#processes = (await api.call('api/processes', { guest: this.guest })).processes;
  }

  /** @returns {import('./table.js').Column<ProcessData>[]} */
  #columns() {
    const box = (/** @type {ProcessData} */ process) =>
      element(
        'label',
        {},
        element('input', {
          type: 'checkbox',
          value: process.pid,
          checked: this.#chosen.has(process.pid),
          change: () => {
            if (!this.#chosen.delete(process.pid)) this.#chosen.set(process.pid, titleOf(process));
            this.#showChoice();
          },
        }),
        process.name,
      );

    return [
      { key: 'name', title: 'Process', isText: true, value: ({ name }) => name, cell: box },
      {
        key: 'user',
        title: 'User',
        width: 100,
        isText: true,
        value: ({ user }) => user,
        cell: ({ user }) => user,
      },
      { key: 'pid', title: 'PID', width: 76, value: ({ pid }) => pid, cell: ({ pid }) => `${pid}` },
      {
        key: 'cpu',
        title: 'CPU',
        width: 70,
        value: (row) => row.cpu_share,
        cell: (row) => shareText(row.cpu_share),
      },
    ];
  }

  #list() {
    const search = this.#search.value.trim().toLowerCase();

    this.#table.show({
      columns: this.#columns(),
      sort: this.#sort,
      emptyText: 'No process matches.',
      rows: this.#processes.filter(({ pid, name, user }) =>
        `${pid} ${name} ${user}`.toLowerCase().includes(search),
      ),
    });
    this.#showChoice();
  }

  /** A search may hide what is ticked, so it is named here. */
  #showChoice() {
    const titles = [...this.#chosen.values()].join(', ');

    this.#start.disabled = this.#isStarting || !titles;
    fill(this.#choice, `${titles ? `Ticked: ${titles}. ` : ''}Child processes are recorded too.`);
  }

  #form() {
    const form = element(
      'form',
      {
        submit: (event) => {
          event.preventDefault();
          this.#submit(new FormData(form));
        },
      },
      this.#search,
      this.#table.element,
      this.#choice,
      this.#alert,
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

    this.#list();
    return form;
  }

  /** Unticks the processes that have ended since they were listed, and returns their titles. */
  async #dropEnded() {
    await this.#loadProcesses();
    if (this.#processes.length >= LISTED_AT_MOST) return [];

    const running = new Set(this.#processes.map(titleOf));
    const ended = [...this.#chosen].filter(([, title]) => !running.has(title));

    for (const [pid] of ended) this.#chosen.delete(pid);
    return ended.map(([, title]) => title);
  }

  /** @param {FormData} settings */
  async #submit(settings) {
    if (this.#isStarting || !this.#chosen.size) return;
    this.#isStarting = true;
    fill(this.#alert);
    this.#showChoice();
    try {
      const ended = await this.#dropEnded();

      if (ended.length) fill(this.#alert, `Ended, and no longer ticked: ${ended.join(', ')}.`);
      else if (this.dialog.open) await this.#record(settings);
    } catch (failure) {
      fill(this.#alert, failureText(failure));
    }
    this.#isStarting = false;
    this.#list();
  }

  /** @param {FormData} settings */
  async #record(settings) {
    const order = new URLSearchParams({ guest: this.guest, pid: [...this.#chosen.keys()].join() });

    settings.forEach((value, key) => order.set(key, `${value}`));

    const { id } = await api.call('api/record', order, { method: 'POST' });

    followed.add(id);
    fill(this.#content, placeholder('Recording…'));
    while (this.dialog.isConnected && (await this.#follow(id)))
      await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL));
  }

  /**
   * Returns whether it may still be under way. A request that fails says nothing of the recording.
   * @param {string} id
   */
  async #follow(id) {
    const trouble = await api.loadSources().then(() => '', failureText);
    const source = api.source(id);

    if (trouble || source?.state === 'recording') {
      patch(
        this.#content,
        placeholder(
          'Recording…',
          source && progressBar(source),
          source && finishButton(source),
          element('span', 'faint', 'It goes on if you close this.'),
          trouble && element('span', 'warning', `Its progress is unknown. ${trouble}`),
        ),
      );
      return true;
    }
    if (this.dialog.open) this.#showOutcome(id, source);
    return false;
  }

  /**
   * @param {string} id
   * @param {import('./schema.js').SourceData} [source]
   */
  #showOutcome(id, source) {
    const open = () => {
      this.dialog.close();
      openRecording(id);
    };
    const again = button('Try again', () => this.ask());

    followed.delete(id);
    if (source?.state === 'ready') open();
    else if (source?.state === 'cut_short')
      fill(
        this.#content,
        placeholder(
          'Cut short',
          outcomeText(source),
          button('Open what was recorded', open, { class: 'primary' }),
        ),
      );
    else
      fill(
        this.#content,
        placeholder('Failed', source ? outcomeText(source) : 'The server no longer has it.', again),
      );
  }
}
