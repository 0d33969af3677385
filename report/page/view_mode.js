// How amounts are read. The flame graph and the tables are the same for one profile and for a
// comparison; a view mode gives them widths, colours, words and columns.

import { element } from './dom.js';
import { countText, durationText, pointsText, shareText } from './format.js';
import { styleNamed, styleOfSymbol, theme } from './styles.js';

/** @typedef {import('./aggregate.js').Amount} Amount */
/** @typedef {import('./aggregate.js').Hotspot} Hotspot */
/** @typedef {import('./call_tree.js').CallNode} CallNode */
/** @typedef {import('./table.js').Column<Hotspot>} HotspotColumn */
/** @typedef {ProfileMode | ComparisonMode} ViewMode */

/** A change counts once it is this many standard errors. */
const NOISE_LIMIT = 3;

/**
 * @param {number} part
 * @param {number} whole
 */
function ratio(part, whole) {
  return whole ? part / whole : 0;
}

/**
 * @param {string} text
 * @param {number} share
 * @param {string} [tone]
 */
export function meter(text, share, tone = '') {
  const cell = element('span', `meter ${tone}`, element('span', {}, text));

  cell.style.setProperty('--share', `${Math.min(100 * share, 100)}%`);
  return cell;
}

export class ProfileMode {
  defaultSort = 'self';

  /**
   * @param {Amount} whole
   * @param {boolean} isOffCpu
   * @param {string | null} event what is counted, if not time
   */
  constructor(whole, isOffCpu, event) {
    this.whole = whole;
    this.isOffCpu = isOffCpu;
    this.mainName = isOffCpu ? 'Blocked' : (event ?? 'Used');
    this.otherName = isOffCpu ? 'Runnable' : 'Stolen';
    this.mainText = event ? countText : durationText;
    // Events and nanoseconds do not add up, so a stolen tick is then as wide as an average sample.
    this.otherScale = event
      ? ratio(ratio(whole.main, whole.mainCount), ratio(whole.other, whole.otherCount))
      : 1;
  }

  /** @returns {[string, string][]} */
  get legend() {
    const other = this.otherName.toLowerCase();

    return [
      ['user', 'user'],
      ['kernel', 'kernel'],
      [other, other],
      ['truncated', 'cut short'],
    ];
  }

  /** @param {Amount} amount */
  width({ main, other }) {
    return main + other * this.otherScale;
  }

  /**
   * Of used time, never of stolen time; or of all waiting.
   * @param {Amount} amount
   */
  share(amount) {
    return this.isOffCpu
      ? ratio(this.width(amount), this.width(this.whole))
      : ratio(amount.main, this.whole.main);
  }

  /** @param {Amount} amount */
  shareLabel(amount) {
    return shareText(this.share(amount));
  }

  /** @param {CallNode} node */
  style({ symbol }) {
    return styleOfSymbol(symbol);
  }

  /** @param {CallNode} node */
  label({ symbol }) {
    return symbol.name;
  }

  /** @param {CallNode} node */
  details(node) {
    const row = (/** @type {string} */ title, /** @type {Amount} */ amount) => [
      title,
      this.shareLabel(amount),
      this.mainText(amount.main),
      ...(this.whole.other ? [durationText(amount.other)] : []),
      countText(amount.mainCount + amount.otherCount),
    ];

    return [
      ['', 'Share', this.mainName, ...(this.whole.other ? [this.otherName] : []), 'Samples'],
      row('Total', node.total),
      ...(node.isInverted || !node.symbol.isFunction ? [] : [row('Self', node.self)]),
    ];
  }

  /**
   * @param {'self' | 'total'} part
   * @param {string} title
   * @returns {HotspotColumn}
   */
  rankColumn(part, title) {
    return {
      key: part,
      title,
      width: 116,
      value: (row) => this.share(row[part]),
      cell: ({ symbol, [part]: amount }) =>
        symbol.category === 'stolen'
          ? durationText(amount.other)
          : meter(this.shareLabel(amount), this.share(amount)),
    };
  }

  /** @returns {HotspotColumn[]} */
  get columns() {
    /** @type {(key: string, title: string, value: (row: Hotspot) => number, text: (value: number) => string) => HotspotColumn} */
    const column = (key, title, value, text) => ({
      key,
      title,
      value,
      width: Math.max(84, 9 * title.length),
      cell: (row) => (value(row) ? text(value(row)) : '–'),
    });

    return [
      this.rankColumn('self', 'Self'),
      this.rankColumn('total', 'Total'),
      column('main', this.mainName, ({ self }) => self.main, this.mainText),
      ...(this.whole.other
        ? [column('other', this.otherName, ({ self }) => self.other, durationText)]
        : []),
      column('samples', 'Samples', ({ self }) => self.mainCount + self.otherCount, countText),
    ];
  }
}

/** The main part is the current side, and the other is the base. Each is read as shares. */
export class ComparisonMode {
  defaultSort = 'self';
  /** @type {[string, string][]} */
  legend = [
    ['more', '▲ larger share'],
    ['less', '▼ smaller share'],
    ['same', 'within noise'],
  ];

  /** @param {Amount} whole */
  constructor(whole) {
    this.whole = whole;
  }

  /** @param {Amount} amount */
  #shares({ main, other }) {
    return { base: ratio(other, this.whole.other), current: ratio(main, this.whole.main) };
  }

  /**
   * Both sides count, so that what has vanished is still drawn.
   * @param {Amount} amount
   */
  width(amount) {
    const { base, current } = this.#shares(amount);

    return base + current;
  }

  /** @param {Amount} amount */
  #change(amount) {
    const { base, current } = this.#shares(amount);

    return current - base;
  }

  /**
   * The same test as shift_is_noise() in report/comparison.c.
   * @param {Amount} amount
   */
  #isNoise(amount) {
    const { base, current } = this.#shares(amount);
    const { mainCount, otherCount } = this.whole;
    const pooled = (current * mainCount + base * otherCount) / (mainCount + otherCount);
    const grain = 1 / mainCount + 1 / otherCount;

    return (
      Math.abs(current - base) - grain / 2 <=
      NOISE_LIMIT * Math.sqrt(Math.max(pooled * (1 - pooled), 0) * grain)
    );
  }

  /** @param {Amount} amount */
  #changeText(amount) {
    return `${this.#isNoise(amount) ? '≈' : this.#change(amount) > 0 ? '▲' : '▼'} ${pointsText(this.#change(amount))}`;
  }

  /** @param {Amount} amount */
  shareLabel(amount) {
    const { base, current } = this.#shares(amount);

    return `${shareText(base)} → ${shareText(current)}`;
  }

  /**
   * @param {CallNode} node
   * @returns {import('./styles.js').Style}
   */
  style({ symbol, total }) {
    const { texture } = styleNamed(symbol.category);

    if (this.#isNoise(total)) return { colour: theme.get('same'), texture };

    const change = this.#change(total) / this.width(total);
    const opacity = Math.round(255 * (0.35 + 0.65 * Math.sqrt(Math.abs(change))));

    return { colour: theme.get(change > 0 ? 'more' : 'less') + opacity.toString(16), texture };
  }

  /** @param {CallNode} node */
  label({ symbol, total }) {
    return this.#isNoise(total) ? symbol.name : `${this.#changeText(total)}  ${symbol.name}`;
  }

  /** @param {CallNode} node */
  details(node) {
    const row = (/** @type {string} */ title, /** @type {Amount} */ amount) => [
      title,
      ...Object.values(this.#shares(amount)).map(shareText),
      this.#changeText(amount) + (this.#isNoise(amount) ? ', within noise' : ''),
    ];

    return [
      ['', 'Base', 'Current', 'Change'],
      row('Total', node.total),
      ...(node.isInverted || !node.symbol.isFunction ? [] : [row('Self', node.self)]),
      ['Samples', countText(node.total.otherCount), countText(node.total.mainCount), ''],
    ];
  }

  /**
   * Real changes rank above any within noise.
   * @param {'self' | 'total'} part
   * @param {string} title
   * @returns {HotspotColumn}
   */
  rankColumn(part, title) {
    return {
      key: part,
      title: `${title} change`,
      width: 130,
      value: (row) => Math.abs(this.#change(row[part])) + (this.#isNoise(row[part]) ? 0 : 1),
      cell: ({ [part]: amount }) =>
        this.#isNoise(amount)
          ? element(
              'span',
              { class: 'faint', title: 'Within sampling noise' },
              `${pointsText(this.#change(amount))} noise`,
            )
          : meter(
              this.#changeText(amount),
              Math.abs(this.#change(amount)),
              this.#change(amount) > 0 ? 'more' : 'less',
            ),
    };
  }

  /** @returns {HotspotColumn[]} */
  get columns() {
    /** @type {(side: 'base' | 'current', title: string) => HotspotColumn} */
    const column = (side, title) => ({
      key: side,
      title,
      width: 84,
      value: ({ self }) => this.#shares(self)[side],
      cell: ({ self }) => shareText(this.#shares(self)[side]),
    });

    return [
      this.rankColumn('self', 'Self'),
      column('base', 'Base'),
      column('current', 'Current'),
      this.rankColumn('total', 'Total'),
    ];
  }
}
