// The list of keys.

import { element, showDialog } from './dom.js';

const KEY_HELP = [
  ['1 2 3', 'Profile, Compare, Fleet'],
  ['/', 'Search functions; /text/ is a regular expression'],
  ['i', 'Invert the flame graph'],
  ['w', 'Switch between time on and off the CPU'],
  ['s', 'Go to the time range'],
  ['e', 'Export what is shown'],
  ['t', 'Switch between light and dark'],
  ['r', 'Load the latest samples'],
  ['Esc', 'Clear the search, then the zoom, then the selection'],
  ['Tab', 'Go to the timeline, the flame graph or a table'],
  ['← ↑ → ↓', 'Move there; with Shift, change the length of the range'],
  ['Enter', 'Zoom to a frame, or go to a caller or callee'],
];

/** @param {import('./dom.js').Child[][]} rows */
function glossary(rows) {
  return element(
    'dl',
    'glossary',
    ...rows.flatMap(([term, meaning]) => [element('dt', {}, term), element('dd', {}, meaning)]),
  );
}

export function showKeys() {
  const caps = (/** @type {string} */ keys) =>
    element('span', {}, ...keys.split(' ').map((key) => element('kbd', {}, key)));

  showDialog('Keys', glossary(KEY_HELP.map(([keys, meaning]) => [caps(keys), meaning])));
}
