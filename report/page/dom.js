// Building the page. Strings only ever become text nodes, so no name from a guest is markup.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | ((event: any) => unknown)>} Attributes */

/**
 * A function among the attributes listens for the event of that name.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes | string} [attributes] or just the class
 * @param {Child[]} children
 */
export function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  const named = typeof attributes === 'string' ? { class: attributes } : attributes;

  for (const [name, value] of Object.entries(named)) {
    if (typeof value === 'function') made.addEventListener(name, value);
    else if (value !== false && value !== '')
      made.setAttribute(name, value === true ? '' : `${value}`);
  }
  return fill(made, ...children);
}

/**
 * @template {Element} Parent
 * @param {Parent} parent
 * @param {Child[]} children
 */
export function fill(parent, ...children) {
  parent.replaceChildren(.../** @type {(Node | string)[]} */ (children.filter(Boolean)));
  return parent;
}

/**
 * @param {string} label
 * @param {() => unknown} click
 * @param {Attributes} [attributes]
 */
export function button(label, click, attributes = {}) {
  return element('button', { type: 'button', click, ...attributes }, label);
}

/**
 * What stands in the place of something that cannot be shown.
 * @param {string} title
 * @param {Child[]} details
 */
export function placeholder(title, ...details) {
  const lines = details.filter(Boolean).map((detail) => element('p', {}, detail));

  return element(
    'div',
    { class: 'placeholder', role: 'status' },
    element('h2', {}, title),
    ...lines,
  );
}

/**
 * @param {string} title
 * @param {Child[]} content
 */
export function showDialog(title, ...content) {
  const dialog = element('dialog', { 'aria-label': title, close: ({ target }) => target.remove() });
  const close = button('×', () => dialog.close(), { class: 'quiet', 'aria-label': 'Close' });

  fill(dialog, element('header', {}, element('h2', {}, title), close), ...content);
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/**
 * Calls `move` until the pointer that was just pressed is let go.
 * @param {PointerEvent} press
 * @param {(event: PointerEvent) => void} move
 * @param {(event: PointerEvent) => void} [release]
 */
export function followDrag(press, move, release) {
  const drag = new AbortController();
  const { signal } = drag;

  press.preventDefault();
  addEventListener('pointermove', move, { signal });
  addEventListener('pointercancel', () => drag.abort(), { signal });
  addEventListener(
    'pointerup',
    (event) => {
      drag.abort();
      release?.(event);
    },
    { signal },
  );
}

/**
 * Runs the action for a key, if there is one and the browser's own shortcuts are not meant.
 * @param {KeyboardEvent} event
 * @param {Record<string, () => unknown>} actions
 */
export function dispatchKey(event, actions) {
  if (event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(actions, event.key)) return;
  event.preventDefault();
  event.stopPropagation();
  actions[event.key]();
}

/**
 * Sizes a canvas in CSS pixels, sharp on any screen, and clears it.
 * @param {HTMLCanvasElement} canvas
 * @param {number} width
 * @param {number} height
 */
export function prepareCanvas(canvas, width, height) {
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext('2d'));

  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  canvas.style.width = `${width}px`;
  canvas.style.height = `${height}px`;
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}

/**
 * Returns a function that says whether its arguments differ from those of the call before.
 * @returns {(...inputs: unknown[]) => boolean}
 */
export function changeDetector() {
  /** @type {unknown[] | undefined} */
  let last;

  return (...inputs) => {
    const isSame = last?.length === inputs.length && last.every((input, i) => input === inputs[i]);

    last = inputs;
    return !isSame;
  };
}
