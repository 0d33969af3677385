// The script inside `report --format svg`: zoom and search. It is no part of the page's bundle.

(() => {
  /** @typedef {{box: Element, name: string, y: number, start: number, end: number}} Frame */

  const ROUNDING = 0.0002; // of the percentages in the file
  const statusLine = /** @type {Element} */ (document.getElementById('status'));
  const legend = statusLine.textContent;
  const number = (/** @type {Element} */ box, /** @type {string} */ name) =>
    parseFloat(box.getAttribute(name) ?? '');
  const graphs = [...document.querySelectorAll('.graph')].map((graph) =>
    [...graph.children].map((box) => ({
      box,
      name: box.lastElementChild?.textContent ?? '',
      y: number(box, 'y'),
      start: number(box, 'x'),
      end: number(box, 'x') + number(box, 'width'),
    })),
  );

  /**
   * @param {Frame[]} frames
   * @param {{y: number, start: number, end: number}} zoomed fills the width, under its callers
   */
  function zoom(frames, zoomed) {
    const scale = 100 / (zoomed.end - zoomed.start);

    for (const { box, y, start, end } of frames) {
      const [left, right] = [Math.max(start, zoomed.start), Math.min(end, zoomed.end)];

      box.setAttribute('display', right - left > ROUNDING ? 'inline' : 'none');
      box.setAttribute('x', `${(left - zoomed.start) * scale}%`);
      box.setAttribute('width', `${Math.max(right - left, 0) * scale}%`);
      box.classList.toggle('caller', y < zoomed.y);
    }
  }

  /**
   * Marks the frames whose names hold the text, and returns their share of the width.
   * @param {Frame[]} frames
   * @param {string} text
   */
  function mark(frames, text) {
    const isFound = (/** @type {Frame} */ { name }) =>
      text !== '' && name.toLowerCase().includes(text.toLowerCase());
    let [share, reached] = [0, 0];

    for (const frame of frames) frame.box.classList.toggle('found', isFound(frame));
    for (const { start, end } of frames.filter(isFound).sort((a, b) => a.start - b.start)) {
      share += Math.max(end - Math.max(start, reached), 0);
      reached = Math.max(reached, end);
    }
    return `${share.toFixed(1)}%`;
  }

  /** @param {string} text */
  function search(text) {
    const shares = graphs.map((frames) => mark(frames, text)).join(', and in the base ');

    statusLine.textContent = text
      ? `“${text}” is in ${shares} of the width.`
      : `${legend} Click a frame to zoom.`;
  }

  function ask() {
    search(prompt('Search for functions whose names hold:')?.trim() ?? '');
  }

  function reset() {
    for (const frames of graphs) zoom(frames, { y: 0, start: 0, end: 100 });
    search('');
  }

  /**
   * @param {string} label
   * @param {number} inset from the right edge
   * @param {() => void} action
   */
  function addButton(label, inset, action) {
    const button = document.createElementNS('http://www.w3.org/2000/svg', 'text');
    const attributes = { class: 'button', x: '100%', dx: -inset, y: number(statusLine, 'y') };

    for (const [name, value] of Object.entries(attributes)) button.setAttribute(name, `${value}`);
    button.textContent = label;
    button.addEventListener('click', action);
    statusLine.after(button);
  }

  for (const frames of graphs)
    for (const frame of frames) frame.box.addEventListener('click', () => zoom(frames, frame));
  addEventListener('keydown', (event) => {
    if (event.key === 'Escape') reset();
    if (event.key === '/' || (event.key === 'f' && (event.ctrlKey || event.metaKey))) {
      event.preventDefault();
      ask();
    }
  });
  addButton('Search (/)', 160, ask);
  addButton('Reset (Esc)', 80, reset);
  search('');
})();
