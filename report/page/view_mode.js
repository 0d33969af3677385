// How amounts are read. The flame graph and the tables are the same for one profile and for a
// comparison; a view mode gives them widths, colours, words and columns.

import { element } from './dom.js';
import { countText, durationText, pointsText, shareText } from './format.js';
import { rules } from './rules.js';
import { styleNamed, styleOfSymbol, theme } from './styles.js';

/** @typedef {import('./aggregate.js').Amount} Amount */
/** @typedef {import('./aggregate.js').Hotspot} Hotspot */
/** @typedef {import('./call_tree.js').CallNode} CallNode */
/** @typedef {import('./table.js').Column<Hotspot>} HotspotColumn */
/** @typedef {ProfileMode | ComparisonMode} ViewMode */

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
   * @param {import('./rules.js').ViewKey} view
   * @param {string | null} event what is counted, if not time
   */
  constructor(whole, view, event) {
    const isOffCpu = view === 'off_cpu';

    this.whole = whole;
    this.kinds = rules.views[view];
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

  /** @param {Amount} amount */
  #weight({ main, other }) {
    return (this.kinds[0].in_shares ? main : 0) + (this.kinds[1].in_shares ? other : 0);
  }

  /** @param {Amount} amount */
  share(amount) {
    return ratio(this.#weight(amount), this.#weight(this.whole));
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
      value: (row) =>
        [row[part], row.total].flatMap((amount) => [this.#weight(amount), amount.other]),
      cell: ({ [part]: amount }) => meter(this.shareLabel(amount), this.share(amount)),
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

export class ComparisonMode {
  defaultSort = 'self';
  /** @type {[string, string][]} */
  legend = [
    ['more', '▲ larger share'],
    ['less', '▼ smaller share'],
    ['same', 'within noise'],
  ];

  /** @param {import('./comparison.js').Comparison} comparison */
  constructor(comparison) {
    this.comparison = comparison;
  }

  /**
   * Both sides count, so that what has vanished is still drawn.
   * @param {Amount} amount
   */
  width(amount) {
    const { base, current } = this.comparison.shares(amount);

    return base + current;
  }

  /** @param {Amount} amount */
  #changeText(amount) {
    const change = this.comparison.change(amount);

    return `${this.comparison.isNoise(amount) ? '≈' : change > 0 ? '▲' : '▼'} ${pointsText(change)}`;
  }

  /** @param {Amount} amount */
  shareLabel(amount) {
    const { base, current } = this.comparison.shares(amount);

    return `${shareText(base)} → ${shareText(current)}`;
  }

  /**
   * @param {CallNode} node
   * @returns {import('./styles.js').Style}
   */
  style({ symbol, total }) {
    const { texture } = styleNamed(symbol.category);

    if (this.comparison.isNoise(total)) return { colour: theme.get('same'), texture };

    const change = this.comparison.change(total) / this.width(total);
    const opacity = Math.round(255 * (0.35 + 0.65 * Math.sqrt(Math.abs(change))));

    return { colour: theme.get(change > 0 ? 'more' : 'less') + opacity.toString(16), texture };
  }

  /** @param {CallNode} node */
  label({ symbol, total }) {
    return this.comparison.isNoise(total)
      ? symbol.name
      : `${this.#changeText(total)}  ${symbol.name}`;
  }

  /** @param {CallNode} node */
  details(node) {
    const row = (/** @type {string} */ title, /** @type {Amount} */ amount) => [
      title,
      ...Object.values(this.comparison.shares(amount)).map(shareText),
      this.#changeText(amount) + (this.comparison.isNoise(amount) ? ', within noise' : ''),
    ];

    return [
      ['', 'Base', 'Current', 'Change'],
      row('Total', node.total),
      ...(node.isInverted || !node.symbol.isFunction ? [] : [row('Self', node.self)]),
      ['Samples', countText(node.total.otherCount), countText(node.total.mainCount), ''],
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
      title: `${title} change`,
      width: 130,
      value: (row) => this.comparison.rank(row[part], row.total),
      cell: ({ [part]: amount }) =>
        this.comparison.isNoise(amount)
          ? element(
              'span',
              { class: 'faint', title: 'Within sampling noise' },
              `${pointsText(this.comparison.change(amount))} noise`,
            )
          : meter(
              this.#changeText(amount),
              Math.abs(this.comparison.change(amount)),
              this.comparison.change(amount) > 0 ? 'more' : 'less',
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
      value: ({ self }) => this.comparison.shares(self)[side],
      cell: ({ self }) => shareText(this.comparison.shares(self)[side]),
    });

    return [
      this.rankColumn('self', 'Self'),
      column('base', 'Base'),
      column('current', 'Current'),
      this.rankColumn('total', 'Total'),
    ];
  }
}
