// The flame graph. The canvas is only as large as what is in view, and is drawn again on scrolling.

import { changeDetector, dispatchKey, element, prepareCanvas } from './dom.js';
import { paintBox, theme } from './styles.js';
import { hideTooltip, showTooltip } from './tooltip.js';

/** @typedef {import('./call_tree.js').CallNode} CallNode */
/** @typedef {{node: CallNode, x: number, width: number}} Box */

/**
 * @typedef {object} FlameView
 * @property {CallNode} zoomed fills the width, under its callers
 * @property {import('./view_mode.js').ViewMode} mode
 * @property {import('./symbols.js').Matcher} [matches]
 * @property {import('./symbols.js').FrameSymbol} [selected]
 */

const ROW_HEIGHT = 18;
const NARROWEST_BOX = 1;
const NARROWEST_LABEL = 28;
const LABEL_INSET = 4;

/** @type {Record<import('./symbols.js').Category, string>} */
const CATEGORY_MEANINGS = {
  native: 'native code in user space',
  runtime: "a runtime's code: interpreted, or compiled as it runs",
  kernel: 'kernel',
  guest: 'inside a guest, as its host saw it',
  unsampled: 'CPU time that the kernel counted, and no sample saw',
  blocked: 'asleep, or waiting for a lock or I/O',
  stolen: 'the hypervisor was not running this vCPU',
  runnable: 'ready to run, and waiting for a CPU inside the guest',
  truncated: 'the outer callers of these stacks are unknown',
  process: 'a group of processes',
};

/**
 * The boxes of each depth, from left to right. Among siblings the widest comes first.
 * @param {FlameView} view
 * @param {number} fullWidth
 */
function layOut({ zoomed, mode }, fullWidth) {
  const scale = fullWidth / mode.width(zoomed.total);
  /** @type {Box[][]} */
  const rows = zoomed.ancestry.map((node) => [{ node, x: 0, width: fullWidth }]);

  for (;;) {
    /** @type {Box[]} */
    const row = [];

    for (const parent of rows[rows.length - 1]) {
      const boxes = parent.node.children
        .map((node) => ({ node, x: 0, width: scale * mode.width(node.total) }))
        .filter(({ width }) => width >= NARROWEST_BOX)
        .sort((a, b) => b.width - a.width);
      let { x } = parent;

      for (const box of boxes) {
        box.x = x;
        x += box.width;
        row.push(box);
      }
    }
    if (!row.length) return rows;
    rows.push(row);
  }
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {string} text
 * @param {number} room
 */
function shortened(context, text, room) {
  let shown = text;

  for (let kept = text.length, width; kept && (width = context.measureText(shown).width) > room;) {
    kept = Math.max(0, Math.min(kept - 1, Math.floor((kept * room) / width)));
    shown = `${text.slice(0, kept)}…`;
  }
  return shown;
}

export class FlameGraph {
  /** @type {FlameView | undefined} */
  #view;
  /** @type {Box[][]} */
  #rows = [];
  /** @type {Box | undefined} under the pointer, or reached with the arrow keys */
  #cursor;
  #needsLayout = changeDetector();
  #hasMoved = changeDetector();
  #canvas = element('canvas');
  #outline = element('div', { class: 'outline', hidden: true });
  #scroller = element('div', 'scroller', this.#canvas, this.#outline);

  /** @param {(node: CallNode) => void} zoomTo */
  constructor(zoomTo) {
    this.zoomTo = zoomTo;
    this.element = element(
      'div',
      {
        class: 'flame',
        tabindex: 0,
        role: 'application',
        'aria-label': 'Flame graph. Arrow keys move, and Enter zooms.',
        scroll: () => this.#draw(),
        pointermove: (event) => this.#point(this.#boxAt(event), event),
        pointerleave: () => this.#point(undefined),
        blur: () => this.#point(undefined),
        click: (event) => this.#zoom(this.#boxAt(event)),
        keydown: (event) => this.#onKey(event),
      },
      this.#scroller,
    );
    new ResizeObserver(() => this.#view && this.show(this.#view)).observe(this.element);
  }

  /** @param {FlameView} view */
  show(view) {
    const { zoomed, mode } = (this.#view = view);
    const { clientWidth, clientHeight, scrollTop } = this.element;

    if (!clientWidth) return;
    if (this.#needsLayout(zoomed, mode, clientWidth)) {
      this.#rows = layOut(view, clientWidth);
      this.#scroller.style.height = `${this.#rows.length * ROW_HEIGHT}px`;
      this.#point(undefined);
    }

    const top = zoomed.depth * ROW_HEIGHT;

    if (this.#hasMoved(zoomed) && (top < scrollTop || top > scrollTop + clientHeight / 2)) {
      this.element.scrollTop = top - 2 * ROW_HEIGHT;
    }
    this.#draw();
  }

  #draw() {
    const { clientWidth, clientHeight, scrollTop } = this.element;
    const height = Math.min(clientHeight, this.#rows.length * ROW_HEIGHT);
    const context = prepareCanvas(this.#canvas, clientWidth, height);
    const inView = this.#rows.slice(
      Math.floor(scrollTop / ROW_HEIGHT),
      Math.ceil((scrollTop + height) / ROW_HEIGHT),
    );

    context.font = `12px ${theme.get('font')}`;
    context.letterSpacing = '0.01px'; // turns off ligatures, which some fonts make of "0x"
    context.translate(0, -Math.round(scrollTop));
    for (const row of inView) {
      for (const box of row) this.#drawBox(context, box, /** @type {FlameView} */ (this.#view));
    }
  }

  /**
   * @param {CanvasRenderingContext2D} context
   * @param {Box} box
   * @param {FlameView} view
   */
  #drawBox(context, box, { zoomed, mode, matches, selected }) {
    const { node } = box;
    const [x, y] = [Math.round(box.x), node.depth * ROW_HEIGHT];
    const width = Math.max(Math.round(box.x + box.width) - x - 1, 0.6);
    const isDimmed = matches ? !matches(node.symbol) : node.depth < zoomed.depth;

    context.globalAlpha = isDimmed ? 0.25 : 1;
    paintBox(context, mode.style(node), x, y, width, ROW_HEIGHT - 1);
    context.globalAlpha = isDimmed ? 0.6 : 1;
    if (width >= NARROWEST_LABEL) {
      context.fillStyle = theme.get('frame-text');
      context.fillText(
        shortened(context, mode.label(node), width - 2 * LABEL_INSET),
        x + LABEL_INSET,
        y + 12.5,
      );
    }
    if (node.symbol === selected) {
      context.strokeStyle = theme.get('text');
      context.lineWidth = 1.5;
      context.strokeRect(x + 0.75, y + 0.75, Math.max(width - 1.5, 0), ROW_HEIGHT - 2.5);
    }
  }

  /** @param {MouseEvent} event */
  #boxAt({ clientX, clientY }) {
    const { left, top } = this.#scroller.getBoundingClientRect();
    const row = this.#rows[Math.floor((clientY - top) / ROW_HEIGHT)];

    return row?.find(({ x, width }) => clientX - left >= x && clientX - left < x + width);
  }

  /**
   * @param {Box | undefined} box
   * @param {MouseEvent} [pointer]
   */
  #point(box, pointer) {
    this.#cursor = box;
    this.#outline.hidden = !box;
    if (!box || !this.#view) {
      hideTooltip();
      return;
    }

    const { node, x, width } = box;
    const { name, module, category } = node.symbol;

    Object.assign(this.#outline.style, {
      left: `${x}px`,
      top: `${node.depth * ROW_HEIGHT}px`,
      width: `${width}px`,
      height: `${ROW_HEIGHT - 1}px`,
    });
    if (!pointer) this.#outline.scrollIntoView({ block: 'nearest' });

    const { left, bottom } = this.#outline.getBoundingClientRect();
    const subtitle = [module, CATEGORY_MEANINGS[category]].filter(Boolean).join(' · ');

    showTooltip(
      pointer ?? { clientX: left, clientY: bottom },
      name,
      subtitle,
      this.#view.mode.details(node),
    );
  }

  /** @param {Box | undefined} box */
  #zoom(box) {
    if (box) this.zoomTo(box.node);
  }

  /** @param {KeyboardEvent} event */
  #onKey(event) {
    const here = this.#cursor ?? this.#rows[this.#view?.zoomed.depth ?? 0][0];
    const { depth, parent } = here.node;
    const row = this.#rows[depth];
    const go = (/** @type {Box | undefined} */ box) => this.#point(box ?? here);

    dispatchKey(event, {
      ArrowLeft: () => go(row[row.indexOf(here) - 1]),
      ArrowRight: () => go(row[row.indexOf(here) + 1]),
      ArrowUp: () => go(this.#rows[depth - 1]?.find(({ node }) => node === parent)),
      ArrowDown: () => go(this.#rows[depth + 1]?.find(({ node }) => node.parent === here.node)),
      Enter: () => {
        this.#zoom(here);
        this.#point(this.#rows[depth][0]);
      },
    });
  }
}
