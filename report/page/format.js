// Numbers and times for people to read.

export const MILLISECOND = 1e6;

const COUNTS = new Intl.NumberFormat('en-US', { maximumFractionDigits: 0 });

/** @type {[string, number][]} */
const DURATION_UNITS = [
  ['d', 86400e9],
  ['h', 3600e9],
  ['min', 60e9],
  ['s', 1e9],
  ['ms', 1e6],
  ['µs', 1e3],
];

/** @param {number} count */
export function countText(count) {
  return COUNTS.format(count);
}

/**
 * @param {number} count
 * @param {string} noun
 */
export function pluralText(count, noun) {
  return `${countText(count)} ${noun}${count === 1 ? '' : noun.endsWith('s') ? 'es' : 's'}`;
}

/** @param {number} nanoseconds */
export function durationText(nanoseconds) {
  const fitting = DURATION_UNITS.find(([, size]) => nanoseconds >= (size > 1e9 ? 2 * size : size));
  const [unit, size] = fitting ?? ['ns', 1];
  const amount = nanoseconds / size;

  return nanoseconds ? `${amount.toFixed(amount < 10 ? 2 : amount < 100 ? 1 : 0)} ${unit}` : '0 s';
}

/**
 * Only none is "0.0%".
 * @param {number} share
 */
export function shareText(share) {
  return share > 0 && share < 0.0005 ? '<0.1%' : `${(100 * share).toFixed(1)}%`;
}

/**
 * A difference of shares, in percentage points.
 * @param {number} change
 */
export function pointsText(change) {
  const points = Math.abs(100 * change).toFixed(1);

  return points === '0.0' ? points : `${change > 0 ? '+' : '−'}${points}`;
}

/**
 * The local time of day, with the digits that tell apart times `grain` apart.
 * @param {number} time in milliseconds since 1970
 * @param {number} [grain] in milliseconds
 */
export function clockText(time, grain = 1000) {
  const date = new Date(time);
  const text = `${date.toTimeString().slice(0, 8)}.${`${date.getMilliseconds()}`.padStart(3, '0')}`;

  return text.slice(0, grain >= 60000 ? 5 : grain >= 1000 ? 8 : grain >= 100 ? 10 : 12);
}

/** @param {number} time */
export function dayText(time) {
  return new Date(time).toLocaleDateString('en-US', { month: 'short', day: 'numeric' });
}

/**
 * @param {number} start
 * @param {number} end
 */
export function spanText(start, end) {
  const grain = end - start < 1000 ? 1 : end - start < 10000 ? 100 : 1000;
  const lastDay = dayText(end) === dayText(start) ? '' : `${dayText(end)}, `;

  return `${dayText(start)}, ${clockText(start, grain)} – ${lastDay}${clockText(end, grain)}`;
}

/**
 * A phrase of the program's, as a sentence.
 * @param {string} phrase
 */
export function sentenceText(phrase) {
  return phrase.charAt(0).toUpperCase() + phrase.slice(1) + (/[.?]$/.test(phrase) ? '' : '.');
}
