// The view mode of a comparison: see view_mode.js.

import { element } from './dom.js';
import { SECOND, countText, decimalText, durationText, pointsText, shareText } from './format.js';
import { styleNamed, theme } from './styles.js';
import { meter } from './view_mode.js';

/** @typedef {import('./aggregate.js').Amount} Amount */
/** @typedef {import('./call_tree.js').CallNode} CallNode */
/** @typedef {import('./view_mode.js').HotspotColumn} HotspotColumn */

export class ComparisonMode {
  defaultSort = 'self';
  /** @type {[string, string][]} */
  legend = [
    ['more', '▲ more'],
    ['less', '▼ less'],
    ['same', 'within noise'],
  ];

  /**
   * @param {import('./comparison.js').Comparison} comparison
   * @param {Amount} whole
   * @param {import('./rules.js').ViewKey} view
   * @param {string | null} event what is counted on the CPU, if not time
   */
  constructor(comparison, whole, view, event) {
    const countsEvents = view === 'on_cpu' && event;
    const rateUnit = countsEvents ? `${event} a second` : view === 'on_cpu' ? 'cores' : 'threads';
    const rateText = (/** @type {number} */ rate) =>
      countsEvents ? countText(rate * SECOND) : decimalText(rate, 3);

    this.comparison = comparison;
    this.whole = whole;
    this.unit = comparison.measure === 'cores' ? rateUnit : 'for each run';
    this.isOfShares = comparison.measure === 'shares';
    this.valueText = {
      shares: shareText,
      time: countsEvents ? countText : durationText,
      cores: rateText,
    }[comparison.measure];
  }

  /**
   * Both sides count, so that what has vanished is still drawn.
   * @param {Amount} amount
   */
  width(amount) {
    const { base, current } = this.comparison.values(amount);

    return base + current;
  }

  /** @param {Amount} amount */
  #sizeText(amount) {
    const change = this.comparison.change(amount);

    if (this.isOfShares) return pointsText(change);
    return change ? `${change > 0 ? '+' : '−'}${this.valueText(Math.abs(change))}` : '0';
  }

  /** @param {Amount} amount */
  #growthText(amount) {
    const [{ base }, change] = [this.comparison.values(amount), this.comparison.change(amount)];

    if (this.isOfShares || !change) return '';
    return base ? ` (${pointsText(change / base)}%)` : ' (new)';
  }

  /**
   * @param {Amount} amount
   * @param {boolean} isNoise
   */
  #changeText(amount, isNoise) {
    const sign = isNoise ? '≈' : this.comparison.change(amount) > 0 ? '▲' : '▼';

    return `${sign} ${this.#sizeText(amount)}${this.#growthText(amount)}`;
  }

  /** @param {Amount} amount */
  #valuesText(amount) {
    const { base, current } = this.comparison.values(amount);

    return `${this.valueText(base)} → ${this.valueText(current)}`;
  }

  /** The change of the whole, in words. */
  get headline() {
    if (this.isOfShares) return 'Changes are in percentage points.';

    const isNoise = this.comparison.isNoise(this.whole);

    return `In all ${this.#valuesText(this.whole)} ${this.unit}${this.#growthText(this.whole)}${isNoise ? ', within noise' : ''}.`;
  }

  /** @param {Amount} amount */
  matchText(amount) {
    return this.width(amount)
      ? `${this.#valuesText(amount)} matched`
      : 'Steal time is not compared';
  }

  /**
   * @param {CallNode} node
   * @returns {import('./styles.js').Style}
   */
  style({ symbol, total }) {
    const { texture } = styleNamed(symbol.category);

    if (this.comparison.isNoise(total, symbol)) return { colour: theme.get('same'), texture };

    const change = this.comparison.change(total) / this.width(total);
    const opacity = Math.round(255 * (0.35 + 0.65 * Math.sqrt(Math.abs(change))));

    return { colour: theme.get(change > 0 ? 'more' : 'less') + opacity.toString(16), texture };
  }

  /** @param {CallNode} node */
  label({ symbol, total }) {
    if (this.comparison.isNoise(total, symbol)) return symbol.name;
    return `${this.comparison.change(total) > 0 ? '▲' : '▼'} ${symbol.name}  ${this.#sizeText(total)}`;
  }

  /** @param {CallNode} node */
  details(node) {
    const row = (/** @type {string} */ title, /** @type {'self' | 'total'} */ part) => {
      const isNoise = this.comparison.isNoise(node[part], node.symbol, part);

      return [
        title,
        ...Object.values(this.comparison.values(node[part])).map((value) => this.valueText(value)),
        this.#changeText(node[part], isNoise) + (isNoise ? ', within noise' : ''),
      ];
    };

    return [
      ['', 'Base', 'Current', 'Change'],
      row('Total', 'total'),
      ...(node.isInverted || !node.symbol.isFunction ? [] : [row('Self', 'self')]),
      ['Samples', countText(node.total.otherCount), countText(node.total.mainCount), ''],
    ];
  }

  /**
   * @param {'self' | 'total'} part
   * @param {string} title
   * @returns {HotspotColumn}
   */
  rankColumn(part, title) {
    const { comparison } = this;
    const largest = Math.max(...Object.values(comparison.values(this.whole)));

    return {
      key: part,
      title: `${title} change`,
      width: this.isOfShares ? 130 : 190,
      value: (row) => comparison.rank(row, part),
      cell: ({ [part]: amount, symbol }) =>
        comparison.isNoise(amount, symbol, part)
          ? element('span', 'faint', `${this.#sizeText(amount)} noise`)
          : meter(
              this.#changeText(amount, false),
              Math.abs(comparison.change(amount)) / largest,
              comparison.change(amount) > 0 ? 'more' : 'less',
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
      needs: 'medium',
      value: ({ self }) => this.comparison.values(self)[side],
      cell: ({ self }) => this.valueText(this.comparison.values(self)[side]),
    });

    return [
      this.rankColumn('self', 'Self'),
      column('base', 'Base'),
      column('current', 'Current'),
      { ...this.rankColumn('total', 'Total'), needs: 'medium' },
    ];
  }
}
