// Numbers and times for people to read.

import { rules } from './rules.js';

export const MILLISECOND = 1e6;
export const SECOND = 1e9;

const DAY = 86400e3;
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

/**
 * @param {number} value not negative
 * @param {number} decimals
 */
export function decimalText(value, decimals) {
  const [whole, fraction] = fixed(value, decimals).split('.');

  return `${countText(Number(whole))}.${fraction}`;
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
 * Every time on the page is in the zone of `rules`, whatever the browser's is.
 * @param {number} time in milliseconds since 1970
 */
function zoneAt(time) {
  return rules.zone.filter(({ start }) => start <= time).pop() ?? rules.zone[0];
}

/** @param {number} time */
export function zoneName(time) {
  return zoneAt(time).name;
}

/** @param {number} time */
export function zoneOffset(time) {
  return zoneAt(time).offset;
}

/** @param {number} time */
function localIsoText(time) {
  return new Date(time + zoneOffset(time)).toISOString();
}

/**
 * The time of day, with the digits that tell apart times `grain` apart.
 * @param {number} time
 * @param {number} [grain] in milliseconds
 */
export function clockText(time, grain = 1000) {
  const length = grain >= 60000 ? 5 : grain >= 1000 ? 8 : grain >= 100 ? 10 : 12;

  return localIsoText(time).slice(11, 11 + length);
}

/** @param {number} time */
export function dayText(time) {
  return localIsoText(time).slice(0, 10);
}

/** @param {number} time */
export function timeText(time) {
  return `${dayText(time)} ${clockText(time)} ${zoneName(time)}`;
}

/**
 * For Since and Until. Its offset tells apart the two hours that the end of summer time repeats.
 * @param {number} time
 */
export function exactTimeText(time) {
  const offset = zoneOffset(time);
  const zone = `${offset < 0 ? '-' : '+'}${new Date(Math.abs(offset)).toISOString().slice(11, 16)}`;

  return `${dayText(time)} ${clockText(time, time % 1000 ? 1 : 1000)}${offset ? zone : 'Z'}`;
}

/**
 * @param {number} start
 * @param {number} end
 */
export function spanText(start, end) {
  const grain = end - start < 1000 ? 1 : end - start < 10000 ? 100 : 1000;
  const firstZone = zoneName(start) === zoneName(end) ? '' : ` ${zoneName(start)}`;
  const lastDay = dayText(end) === dayText(start) ? '' : `${dayText(end)} `;

  return `${dayText(start)} ${clockText(start, grain)}${firstZone} – ${lastDay}${clockText(end, grain)} ${zoneName(end)}`;
}

/**
 * Gives a bare time of day the day that puts it nearest to a span, and not in the future. The
 * server would take it for today's or yesterday's, wherever the profile is.
 * @param {string} text
 * @param {number[]} span
 */
export function withDay(text, [start, end]) {
  const [, hours, minutes, seconds = 0, zone] =
    /^(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))?(?: (\S+))?$/.exec(text) ?? [];

  if (!hours || (zone && zone !== zoneName(start) && zone !== zoneName(end))) return text;

  const ofDay = ((Number(hours) * 60 + Number(minutes)) * 60 + Number(seconds)) * 1000;
  const distance = (/** @type {number} */ time) => Math.max(start - time, time - end, 0);
  const [nearest] = [1, 0, -1]
    .map((days) => Date.parse(dayText(end + days * DAY)) + ofDay - zoneOffset(end))
    .filter((time) => time <= Math.max(Date.now(), end))
    .sort((a, b) => distance(a) - distance(b));

  return nearest ? `${dayText(nearest)} ${text}` : text;
}

/**
 * A phrase of the program's, as a sentence.
 * @param {string} phrase
 */
export function sentenceText(phrase) {
  return phrase.charAt(0).toUpperCase() + phrase.slice(1) + (/[.?]$/.test(phrase) ? '' : '.');
}
