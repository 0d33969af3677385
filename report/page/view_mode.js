// How amounts are read. The flame graph and the tables are the same for one profile and for a
// comparison; a view mode gives them widths, colours, words and columns.

import { Amount } from './aggregate.js';
import { element } from './dom.js';
import { countText, durationText, shareText } from './format.js';
import { rules } from './rules.js';
import { Kind } from './schema.js';
import { styleOfSymbol } from './styles.js';

/** @typedef {import('./aggregate.js').Hotspot} Hotspot */
/** @typedef {import('./call_tree.js').CallNode} CallNode */
/** @typedef {import('./table.js').Column<Hotspot>} HotspotColumn */
/** @typedef {ProfileMode | import('./comparison_mode.js').ComparisonMode} ViewMode */

/** @type {Record<number, {name: string, of: (amount: Amount) => number}>} */
const OTHER_PARTS = {
  [Kind.STOLEN]: { name: 'Stolen', of: ({ stolen }) => stolen },
  [Kind.BLOCKED]: {
    name: 'Blocked',
    of: ({ other, stolen, runnable }) => other - stolen - runnable,
  },
  [Kind.RUNNABLE]: { name: 'Runnable', of: ({ runnable }) => runnable },
};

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
   * @param {import('./aggregate.js').CallPath[]} paths
   * @param {import('./rules.js').ViewKey} view
   * @param {import('./profile.js').Profile} profile
   */
  constructor(paths, view, profile) {
    const whole = (this.whole = Amount.of(paths));
    const event = view === 'off_cpu' ? null : profile.countedEvent;

    this.kinds = rules.views[view];
    this.otherParts = this.kinds
      .slice(1)
      .map(({ kind }) => OTHER_PARTS[kind])
      .filter((part) => part.of(whole) > 0);
    this.mainName =
      view === 'off_cpu' ? 'Blocked' : (event ?? (profile.isOfExits ? 'Exit time' : 'Used'));
    this.countName = profile.isOfExits ? 'Exits' : 'Samples';
    /** @type {[string, string][]} */
    this.legend = [
      ...[...profile.categories].sort(),
      ...this.otherParts.map(({ name }) => name.toLowerCase()),
    ].map((name) => [name, name]);
    if (paths.some(({ frames }) => frames[1]?.category === 'truncated'))
      this.legend.push(['truncated', 'cut short']);
    this.mainText = event ? countText : durationText;
    // Events and nanoseconds do not add up, so a stolen tick is then as wide as an average sample.
    this.otherScale = event
      ? ratio(ratio(whole.main, whole.mainCount), ratio(whole.other, whole.otherCount))
      : 1;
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

  /**
   * Steal time is in no share, so it is told apart.
   * @param {Amount} amount
   */
  matchText(amount) {
    const stolen = this.kinds[1].in_shares ? 0 : amount.other;
    const parts = [
      (amount.main || !stolen) && this.shareLabel(amount),
      stolen && `${durationText(stolen)} stolen`,
    ];

    return `${parts.filter(Boolean).join(' and ')} matched`;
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
      ...this.otherParts.map((part) => durationText(part.of(amount))),
      countText(amount.mainCount + amount.otherCount),
    ];

    return [
      ['', 'Share', this.mainName, ...this.otherParts.map(({ name }) => name), this.countName],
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
      needs: key === 'samples' || this.otherParts.length > 1 ? 'large' : 'medium',
      width: Math.max(84, 9 * title.length),
      cell: (row) => (value(row) ? text(value(row)) : '–'),
    });

    return [
      this.rankColumn('self', 'Self'),
      { ...this.rankColumn('total', 'Total'), needs: 'small' },
      column('main', this.mainName, ({ self }) => self.main, this.mainText),
      ...this.otherParts.map((part) =>
        column(part.name.toLowerCase(), part.name, ({ self }) => part.of(self), durationText),
      ),
      ...(this.otherParts.length > 1
        ? []
        : [
            column(
              'samples',
              this.countName,
              ({ self }) => self.mainCount + self.otherCount,
              countText,
            ),
          ]),
    ];
  }
}
