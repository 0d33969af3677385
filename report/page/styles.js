// Colours and textures on canvas. Whatever a colour means, a texture or a sign says as well.

import { element, prepareCanvas } from './dom.js';

/** @typedef {'stripes' | 'dots' | 'crosses' | 'dashes' | 'overline' | 'corner' | 'edge'} Texture */
/** @typedef {{colour: string, texture?: Texture}} Style */

/** @type {Record<string, Texture>} */
const TEXTURES = {
  runtime: 'corner',
  kernel: 'overline',
  guest: 'edge',
  unsampled: 'crosses',
  stolen: 'stripes',
  blocked: 'dashes',
  runnable: 'dots',
  truncated: 'crosses',
};
/** @type {Record<string, number>} */
const HUES = { native: 30, runtime: 115, kernel: 208, guest: 172 };
const TILE = 6;

/** @type {Record<string, (context: CanvasRenderingContext2D) => void>} */
const TILES = {
  stripes: (context) => context.stroke(new Path2D('M-1 7 7-1M-1 1 1-1M5 7 7 5')),
  crosses: (context) => context.stroke(new Path2D('M0 0 6 6M0 6 6 0')),
  dashes: (context) => context.fill(new Path2D('M0 2h3v1H0z')),
  dots: (context) => context.fill(new Path2D('M1 1h2v2H1zM4 4h2v2H4z')),
};

/** The style sheet's colours, as they are now. */
class Theme {
  /** @type {Map<string, string>} */
  #values = new Map();
  /** @type {Map<string, CanvasPattern>} */
  #patterns = new Map();

  clear() {
    this.#values.clear();
    this.#patterns.clear();
  }

  /** @param {string} name */
  get(name) {
    const value =
      this.#values.get(name) ??
      getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

    this.#values.set(name, value);
    return value;
  }

  /** @param {Texture} texture */
  pattern(texture) {
    let pattern = this.#patterns.get(texture);

    if (!pattern) {
      const tile = element('canvas', { width: 2 * TILE, height: 2 * TILE });
      const context = /** @type {CanvasRenderingContext2D} */ (tile.getContext('2d'));

      context.scale(2, 2);
      context.strokeStyle = context.fillStyle = this.get('texture');
      context.lineWidth = texture === 'stripes' ? 1.6 : 0.8;
      TILES[texture](context);
      pattern = /** @type {CanvasPattern} */ (context.createPattern(tile, 'repeat'));
      pattern.setTransform(new DOMMatrix().scale(0.5));
      this.#patterns.set(texture, pattern);
    }
    return pattern;
  }
}

export const theme = new Theme();

/**
 * @param {string} name of a colour in the style sheet
 * @returns {Style}
 */
export function styleNamed(name) {
  return {
    colour: name in HUES ? frameColour(name, 0, 0) : theme.get(name),
    texture: TEXTURES[name],
  };
}

/**
 * @param {string} category
 * @param {number} turn of its hue
 * @param {number} shade
 */
function frameColour(category, turn, shade) {
  const saturation = theme.get(
    category === 'native' || category === 'kernel' ? 'frame-saturation' : 'green-saturation',
  );

  return `hsl(${HUES[category] + turn} ${saturation} ${Number(theme.get('frame-lightness')) + shade}%)`;
}

/**
 * A module's functions share a hue, and calls differ in shade.
 * @param {import('./symbols.js').FrameSymbol} symbol
 * @returns {Style}
 */
export function styleOfSymbol({ category, moduleHash, hash }) {
  if (!(category in HUES)) return styleNamed(category);

  const turn = category === 'native' || category === 'runtime' ? (moduleHash % 7) * 4 - 12 : 0;

  return { colour: frameColour(category, turn, (hash % 7) - 3), texture: TEXTURES[category] };
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Style} style
 * @param {number} x
 * @param {number} y
 * @param {number} width
 * @param {number} height
 */
export function paintBox(context, { colour, texture }, x, y, width, height) {
  context.fillStyle = colour;
  context.fillRect(x, y, width, height);
  context.fillStyle = theme.get('mark');
  if (texture === 'overline') context.fillRect(x, y, width, 2);
  else if (texture === 'corner') context.fillRect(x, y, Math.min(width, 4), 4);
  else if (texture === 'edge') context.fillRect(x, y, Math.min(width, 2), height);
  else if (texture) {
    context.fillStyle = theme.pattern(texture);
    context.fillRect(x, y, width, height);
  }
}

/** @param {Style} style */
export function swatch(style) {
  const canvas = element('canvas', { class: 'swatch', 'aria-hidden': 'true' });

  paintBox(prepareCanvas(canvas, 14, 12), style, 0, 0, 14, 12);
  return canvas;
}

/**
 * A swatch for the rows of tables, where a canvas each would make zooming slow.
 * @param {Style} style
 */
export function rowSwatch({ colour, texture }) {
  const box = element('i', `swatch ${texture ?? ''}`);

  box.style.backgroundColor = colour;
  return box;
}

/** @param {[string, string][]} entries the name of a colour, and what it means */
export function legendItems(entries) {
  return entries.map(([name, meaning]) => element('span', {}, swatch(styleNamed(name)), meaning));
}
