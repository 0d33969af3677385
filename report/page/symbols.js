// What a frame stands for. Profiles share symbols, which is what lets two of them be compared.

/**
 * @typedef {'native' | 'runtime' | 'kernel' | 'guest' | 'unsampled'} FunctionCategory
 * @typedef {FunctionCategory | 'stolen' | 'blocked' | 'runnable' | 'truncated' | 'process'} Category
 */

/** @type {Category[]} */
const FUNCTION_CATEGORIES = ['native', 'runtime', 'kernel', 'guest', 'unsampled'];

/**
 * FNV-1a.
 * @param {string} text
 */
function hashOf(text) {
  let hash = 0x811c9dc5;

  for (let i = 0; i < text.length; i++) hash = Math.imul(hash ^ text.charCodeAt(i), 0x01000193);
  return hash >>> 0;
}

export class FrameSymbol {
  /** @type {Map<string, FrameSymbol>} */
  static #known = new Map();

  /**
   * @param {Category} category
   * @param {string} name
   * @param {string} [module]
   */
  static of(category, name, module = '') {
    // As in `report`, a function is known by its module and its name.
    const key = `${FUNCTION_CATEGORIES.includes(category) ? '' : category}\n${module}\n${name}`;
    let symbol = this.#known.get(key);

    if (!symbol) this.#known.set(key, (symbol = new this(category, name, module, hashOf(key))));
    return symbol;
  }

  /** Every symbol's `index` is below this. */
  static get count() {
    return this.#known.size;
  }

  /**
   * @param {Category} category
   * @param {string} name
   * @param {string} module
   * @param {number} hash
   */
  constructor(category, name, module, hash) {
    this.category = category;
    this.name = name;
    this.module = module;
    this.hash = hash;
    this.moduleHash = hashOf(module);
    this.index = FrameSymbol.count;
    this.isFunction = FUNCTION_CATEGORIES.includes(category);
  }

  /** Short, for URLs, and the same in every profile. */
  get id() {
    return this.hash.toString(36);
  }
}

/** @typedef {(symbol: FrameSymbol) => boolean} Matcher */

/**
 * Finds text in names and modules, in either case. /Text/ is a regular expression.
 * @param {string} search
 * @returns {Matcher}
 */
export function matcherFor(search) {
  const literal = search.replace(/[^\w\s]/g, '\\$&');
  const results = new Int8Array(FrameSymbol.count);
  /** @type {RegExp} */
  let pattern;

  try {
    pattern = new RegExp(/^\/(.+)\/$/.exec(search)?.[1] ?? literal, 'i');
  } catch {
    pattern = new RegExp(literal, 'i');
  }
  return ({ index, name, module }) =>
    (results[index] ||= pattern.test(name) || pattern.test(module) ? 1 : -1) > 0;
}
