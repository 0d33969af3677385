// A sortable table that adds rows as they are scrolled to.

import { button, dispatchKey, element, fill } from './dom.js';
import { patch } from './patch.js';

/**
 * Numbers sort downwards, and texts upwards. Of several numbers, the first that differs decides.
 * @typedef {number | string | number[]} SortValue
 */

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} key
 * @property {string} title
 * @property {(row: Row) => SortValue} value
 * @property {(row: Row) => import('./dom.js').Child} cell
 * @property {number} [width] in pixels; the others share what is left
 * @property {boolean} [isText]
 * @property {'small' | 'medium' | 'large' | 'full'} [needs] the least width of table at which it is shown
 */

/**
 * @template Row
 * @typedef {object} Contents
 * @property {Column<Row>[]} columns
 * @property {Row[]} rows
 * @property {string} sort a column's key, after "-" for the other way round
 * @property {string} emptyText
 * @property {(one: Row, other: Row) => number} [tieBreak]
 */

/**
 * @param {SortValue} one
 * @param {SortValue} other
 * @returns {number}
 */
export function compareValues(one, other) {
  if (typeof one !== 'object' || typeof other !== 'object')
    return one < other ? -1 : one > other ? 1 : 0;
  for (let i = 0; i < one.length; i++) if (one[i] !== other[i]) return one[i] - other[i];
  return 0;
}

/** @param {{isText?: boolean, needs?: string}} column */
function classOf({ isText, needs }) {
  return [!isText && 'number', needs && `needs-${needs}`].filter(Boolean).join(' ');
}

/** @template Row */
export class Table {
  rowsAtATime = 24;
  /** @type {Row[]} */
  #rows = [];
  /** @type {Column<Row>[]} */
  #columns = [];
  /** @type {Row | undefined} */
  #selected;
  #head = element('tr');
  #body = element('tbody');
  #footer = element('p', 'faint');

  /**
   * @param {string} name
   * @param {{sort?: (sort: string) => void, choose?: (row: Row) => void, followsKeys?: boolean}} actions
   *   with `followsKeys`, the arrow keys choose a row; without, Enter does
   */
  constructor(name, actions) {
    const table = element(
      'table',
      { 'aria-label': name },
      element('thead', {}, this.#head),
      this.#body,
    );

    this.actions = actions;
    this.element = element(
      'div',
      {
        class: `table ${name.toLowerCase()}`,
        tabindex: 0,
        keydown: (event) => this.#onKey(event),
      },
      table,
      this.#footer,
    );
    this.ending = new IntersectionObserver(
      (entries) => {
        if (entries.some((entry) => entry.isIntersecting)) this.#grow();
      },
      { root: this.element, rootMargin: '40px' },
    );
  }

  /** @param {Contents<Row>} contents */
  show(contents) {
    this.#take(contents, fill);
    fill(this.#body);
    this.#grow();
  }

  /**
   * Shows newer rows in the same order, and keeps the reader's place. Not for rows that are chosen.
   * @param {Contents<Row>} contents
   */
  refresh(contents) {
    const count = Math.max(this.#body.rows.length, this.rowsAtATime);

    this.#take(contents, patch);
    patch(this.#body, ...this.#lines(0, count));
    this.#watchEnding();
  }

  /**
   * @param {Contents<Row>} contents
   * @param {(parent: Element, ...children: Node[]) => unknown} put
   */
  #take({ columns, rows, sort, emptyText, tieBreak = () => 0 }, put) {
    const sorted = columns.find(({ key }) => key === sort.replace(/^-/, '')) ?? columns[0];
    const direction = (sorted.isText ? 1 : -1) * (sort.startsWith('-') ? -1 : 1);

    this.#columns = columns;
    this.#rows = rows
      .map((row) => ({ row, value: sorted.value(row) }))
      .sort((a, b) => direction * compareValues(a.value, b.value) || tieBreak(a.row, b.row))
      .map(({ row }) => row);
    put(
      this.#head,
      ...columns.map((column) => this.#heading(column, column === sorted ? direction : 0, sort)),
    );
    this.#body.parentElement?.setAttribute('aria-rowcount', `${1 + rows.length}`);
    fill(this.#footer, rows.length ? '' : emptyText);
  }

  /**
   * @param {Column<Row>} column
   * @param {number} direction
   * @param {string} sort
   */
  #heading(column, direction, sort) {
    const { key, title, width } = column;
    const onSort = this.actions.sort;
    const heading = element(
      'th',
      {
        scope: 'col',
        class: classOf(column),
        'aria-sort': Boolean(onSort && direction) && (direction > 0 ? 'ascending' : 'descending'),
      },
      onSort && title ? button(title, () => this.#sortBy(key, sort), { 'data-key': key }) : title,
    );

    if (width) heading.style.width = `${width}px`;
    return heading;
  }

  /**
   * @param {string} key
   * @param {string} sort
   */
  #sortBy(key, sort) {
    this.actions.sort?.(sort === key ? `-${key}` : key);
    this.element.scrollTop = 0;
    /** @type {HTMLElement} */ (this.#head.querySelector(`[data-key="${key}"]`)).focus();
  }

  /**
   * @param {number} first
   * @param {number} count
   */
  #lines(first, count) {
    return this.#rows.slice(first, first + count).map((row) =>
      element(
        'tr',
        {
          'aria-selected': row === this.#selected && 'true',
          click: () => this.actions.choose?.(row),
        },
        ...this.#columns.map((column) => element('td', classOf(column), column.cell(row))),
      ),
    );
  }

  #grow() {
    this.#body.append(...this.#lines(this.#body.rows.length, this.rowsAtATime));
    this.#watchEnding();
  }

  #watchEnding() {
    // Observing anew also reports an end that is still in view.
    this.ending.disconnect();
    if (this.#body.rows.length < this.#rows.length) this.ending.observe(this.#footer);
  }

  /** @param {Row | undefined} row */
  select(row) {
    const line = row && this.#body.rows[this.#rows.indexOf(row)];

    this.#body.querySelector('[aria-selected]')?.removeAttribute('aria-selected');
    line?.setAttribute('aria-selected', 'true');
    if (row !== this.#selected) line?.scrollIntoView({ block: 'nearest' });
    this.#selected = row;
  }

  /** @param {KeyboardEvent} event */
  #onKey(event) {
    const { choose, followsKeys } = this.actions;
    const at = this.#selected ? this.#rows.indexOf(this.#selected) : -1;
    const go = (/** @type {Row | undefined} */ row) =>
      row && (followsKeys ? choose?.(row) : this.select(row));

    if (!choose || event.target !== this.element) return;
    dispatchKey(event, {
      ArrowUp: () => go(this.#rows[at - 1]),
      ArrowDown: () => go(this.#rows[at + 1]),
      Enter: () => at >= 0 && choose(this.#rows[at]),
    });
  }
}
