// The call tree. A node sorts its paths into children only when it is wide enough to be drawn, so
// the work follows the size of the screen and not that of the profile.

import { Amount, hotspotsOf } from './aggregate.js';
import { FrameSymbol } from './symbols.js';

/** @typedef {import('./aggregate.js').CallPath} CallPath */

export class CallNode {
  /** @type {CallPath[]} those that pass through it */
  paths = [];
  total = new Amount();
  /** @type {CallNode[] | undefined} */
  #children;
  /** @type {import('./aggregate.js').Hotspot[] | undefined} */
  #hotspots;

  /**
   * @param {CallPath[]} paths
   * @param {boolean} isInverted whether to start from the innermost frames
   */
  static root(paths, isInverted) {
    const root = new CallNode(undefined, FrameSymbol.of('process', 'all'), isInverted);

    return Object.assign(root, { paths, total: Amount.of(paths) });
  }

  /**
   * @param {CallNode | undefined} parent
   * @param {FrameSymbol} symbol
   * @param {boolean} isInverted
   */
  constructor(parent, symbol, isInverted) {
    this.parent = parent;
    this.symbol = symbol;
    this.isInverted = isInverted;
    /** @type {number} */
    this.depth = parent ? parent.depth + 1 : 0;
  }

  get children() {
    return (this.#children ??= this.#split());
  }

  get hotspots() {
    return (this.#hotspots ??= hotspotsOf(this.paths));
  }

  #split() {
    /** @type {Map<FrameSymbol, CallNode>} */
    const children = new Map();

    for (const path of this.paths) {
      const { frames } = path;

      if (this.depth >= frames.length) continue;

      const symbol = frames[this.isInverted ? frames.length - 1 - this.depth : this.depth];
      let child = children.get(symbol);

      if (!child) children.set(symbol, (child = new CallNode(this, symbol, this.isInverted)));
      child.paths.push(path);
      child.total.add(path);
    }
    return [...children.values()];
  }

  /** What was spent in this frame and not in a function that it called. Not for inverted trees. */
  get self() {
    return Amount.of(this.paths.filter(({ frames }) => !frames[this.depth]?.isFunction));
  }

  /** From the root down to itself. */
  get ancestry() {
    /** @type {CallNode[]} */
    const nodes = [this];

    for (let node = this.parent; node; node = node.parent) nodes.push(node);
    return nodes.reverse();
  }

  /** Names it in URLs. */
  get address() {
    return this.ancestry
      .slice(1)
      .map((node) => node.symbol.id)
      .join('.');
  }

  /**
   * The node at an address, or as far towards it as this tree goes.
   * @param {string} address
   */
  find(address) {
    /** @type {CallNode} */
    let node = this;

    for (const id of address.split('.')) {
      const child = node.children.find(({ symbol }) => symbol.id === id);

      if (!child) break;
      node = child;
    }
    return node;
  }
}
