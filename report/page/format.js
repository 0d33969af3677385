// Numbers and times for people to read.

import { rules } from './rules.js';

export const MILLISECOND = 1e6;

const COUNTS = new Intl.NumberFormat('en-US', { maximumFractionDigits: 0 });

/**
 * As printf() rounds, which takes an exact tie to the even digit where toFixed() takes it up.
 * @param {number} value not negative
 * @param {number} decimals
 */
function fixed(value, decimals) {
  const isTie = (value * 2 ** (decimals + 1)) % 2 === 1;
  const scale = 10 ** decimals;

  return (isTie ? (2 * Math.round((value * scale) / 2)) / scale : value).toFixed(decimals);
}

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
  const unit = rules.duration_units.find(({ length, below }) => nanoseconds / length < below);

  if (!nanoseconds || !unit) return '0';

  const amount = nanoseconds / unit.length;
  const decimals = unit.length === 1 || amount >= 99.95 ? 0 : amount >= 9.995 ? 1 : 2;

  return `${fixed(amount, decimals)} ${unit.name}`;
}

/**
 * Only none is "0.0%", and only all is "100.0%".
 * @param {number} share
 */
export function shareText(share) {
  if (share > 0 && share < 0.0005) return '<0.1%';
  return `${fixed(100 * (share < 1 ? Math.min(share, 0.999) : share), 1)}%`;
}

/**
 * A difference of shares, in percentage points.
 * @param {number} change
 */
export function pointsText(change) {
  const points = fixed(Math.abs(100 * change), 1);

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

/** @param {number} time */
export function timeText(time) {
  return `${dayText(time)}, ${clockText(time)}`;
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
