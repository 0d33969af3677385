// The one tooltip.

import { element, fill } from './dom.js';

/** @typedef {import('./dom.js').Child} Child */

const TOOLTIP_GAP = 14;
const tooltip = element('div', {
  class: 'tooltip',
  role: 'tooltip',
  'aria-live': 'polite',
  hidden: true,
});

/**
 * @param {{clientX: number, clientY: number}} point
 * @param {string} title
 * @param {string} subtitle
 * @param {Child[][]} rows
 */
export function showTooltip({ clientX, clientY }, title, subtitle, rows) {
  const lines = rows.map((cells) =>
    element('tr', {}, ...cells.map((cell) => element('td', {}, cell))),
  );

  fill(
    tooltip,
    element('strong', {}, title),
    element('div', 'faint', subtitle),
    element('table', {}, ...lines),
  );
  if (!tooltip.isConnected) document.body.append(tooltip);
  tooltip.hidden = false;

  const { offsetWidth: width, offsetHeight: height } = tooltip;
  const left = Math.min(clientX + TOOLTIP_GAP, innerWidth - width - TOOLTIP_GAP);
  const fitsBelow = clientY + TOOLTIP_GAP + height < innerHeight;
  const top = fitsBelow ? clientY + TOOLTIP_GAP : clientY - TOOLTIP_GAP - height;

  tooltip.style.translate = `${Math.max(left, 0)}px ${Math.max(top, 0)}px`;
}

export function hideTooltip() {
  tooltip.hidden = true;
}
