// What a reader should know before the graphs: what was measured, how, and what was found.

import { Kind } from './schema.js';
import { button, element, showDialog } from './dom.js';
import {
  countText,
  durationText,
  pluralText,
  sentenceText,
  shareText,
  spanText,
  timeText,
} from './format.js';
import { hasRange, isNarrowed } from './profile.js';
import { rules } from './rules.js';
import { compareWithBefore, hasTimeBefore } from './time_range.js';
import { stealOf, sumOf, totalsOf } from './totals.js';
import { state } from './url_state.js';

/** @typedef {import('./schema.js').SummaryData} SummaryData */
/** @typedef {import('./profile.js').Selection} Selection */

const FINDINGS_SHOWN = 2;

/**
 * @param {string} title
 * @param {string} value
 * @param {{detail?: string, isWarning?: boolean, isLong?: boolean}} [more] a long one is cut to fit
 */
export function stat(title, value, { detail = '', isWarning = false, isLong = false } = {}) {
  return element(
    'div',
    {
      class: `stat${isWarning ? ' warning' : ''}${isLong ? ' long' : ''}`,
      title: `${value} ${detail}`.trim(),
    },
    element('dt', {}, title),
    element('dd', {}, value, detail && element('span', 'faint', ` ${detail}`)),
  );
}

/**
 * @param {Selection} selection
 * @param {number} stolen the weight of its stolen samples
 */
function stealStat(selection, stolen) {
  const { share, isFromClock, seesStolen } = stealOf(selection);

  if (share) {
    return stat('Stolen', shareText(share), {
      detail: isFromClock ? 'by the steal clock' : durationText(stolen),
      isWarning: share >= rules.notable_steal_share,
    });
  }
  if (share === null && !seesStolen) return stat('Stolen', 'unknown');
  return stat('Stolen', share === null && stolen ? durationText(stolen) : 'none');
}

/**
 * Of guests that nothing sampled, the host's scheduler is all that is known.
 * @param {Selection} selection
 */
function hostStats(selection) {
  const { profile, series, steps } = selection;
  const guests = series.parent ? series.ancestry.slice(0, 1) : profile.root.children;
  const clocks = guests.some(({ coverage }) => coverage.length)
    ? []
    : guests.flatMap((guest) => guest.clocks);
  const [ran, lost] = [Kind.USED, Kind.STOLEN].map((kind) =>
    clocks.reduce((sum, clock) => sum + (clock.kind === kind ? sumOf(clock.weights, steps) : 0), 0),
  );
  const measured = series.parent
    ? profile.summary.guests.find(({ name }) => name === guests[0].name)
    : profile.summary;
  const share = ran + lost ? lost / (ran + lost) : (measured?.host_delay_share ?? null);

  return [
    ran > 0 && stat('Ran on the host', durationText(ran)),
    share !== null &&
      stat('Host delay', shareText(share), {
        detail: lost ? durationText(lost) : hasRange(selection) ? 'in all' : '',
        isWarning: share >= rules.notable_steal_share,
      }),
  ];
}

/**
 * @param {Selection} selection
 * @param {number} used the weight of its samples
 */
function unsampledStat(selection, used) {
  const { profile, series, steps } = selection;
  const time = series.tracks
    .filter(({ isUnsampled }) => isUnsampled)
    .reduce(
      (sum, track) =>
        sum +
        sumOf(
          track.weights,
          steps.map((step) => track.rowAt(step)),
        ),
      0,
    );
  const share = isNarrowed(selection)
    ? time / (time + used)
    : (profile.summary.unsampled_share ?? 0);

  return (
    time > 0 && stat('Unsampled', shareText(share), { detail: durationText(time), isWarning: true })
  );
}

/** @param {SummaryData} summary */
function samplerStats({ guests, samplings, user_only: isUserOnly }) {
  const [{ sampler, event, reason }] = samplings;
  const isMixed = samplings.some((other) => other.sampler !== sampler);
  const detail = `${event}${isUserOnly ? ', user space only' : ''}${reason && `, because ${reason}`}`;

  return [
    isMixed ? stat('Sampler', 'mixed') : stat('Sampler', sampler, { detail, isLong: true }),
    guests.length === 1
      ? stat('Platform', guests[0].platform, { isLong: true })
      : stat('Guests', countText(guests.length)),
  ];
}

/** @param {SummaryData['notes']} notes */
function notesButton(notes) {
  const items = () =>
    notes.map(({ guest, time, text }) =>
      element(
        'li',
        {},
        element('span', 'faint', time ? `${guest}, ${timeText(Date.parse(time))}` : guest),
        sentenceText(text),
      ),
    );

  return button(pluralText(notes.length, 'note'), () =>
    showDialog('Notes', element('ul', 'notes', ...items())),
  );
}

/** @param {Selection} selection */
function selectedSpanText({ profile, steps }) {
  const start = Math.max(profile.timeOf(steps[0]), Date.parse(profile.summary.start ?? ''));
  const end = Math.min(profile.timeOf(steps[1]), Date.parse(profile.summary.end ?? ''));

  return start <= end ? spanText(start, end) : 'none';
}

/**
 * As options of `report`.
 * @param {Pick<import('./schema.js').ContextData, 'filters' | 'since' | 'until'>} context
 */
export function filtersText({ filters, since, until }) {
  const times = Object.entries({ since, until }).flatMap(([option, time]) =>
    time ? [[option, timeText(Date.parse(time))]] : [],
  );

  return [...filters, ...times]
    .map(([option, value]) => (value === null ? `--${option}` : `--${option} ${value}`))
    .join(' ');
}

/** @param {Selection} selection */
export function selectionText(selection) {
  const { profile, series } = selection;
  const { source, filters } = profile.context;
  const lane = series.ancestry.map(({ name, detail }) => `${name} ${detail}`.trim()).join(' › ');

  return [
    source ?? 'The store',
    filtersText({ filters, since: null, until: null }),
    lane || pluralText(profile.summary.guests.length, 'guest'),
    selectedSpanText(selection),
  ]
    .filter(Boolean)
    .join(' · ');
}

/**
 * Figures are of the selection, but for those about losses, which are not kept by time or thread.
 * @param {Selection} selection
 * @param {import('./rules.js').ViewKey} view
 */
export function statsOf(selection, view) {
  const { profile, series } = selection;
  const { summary, countedEvent, isOfExits } = profile;

  if (!summary.start || !summary.end) return [];

  const time = stat('Time', selectedSpanText(selection));

  if (!summary.samplings.length || (series.clocks.length && !series.coverage.length))
    return [time, ...hostStats(selection)];

  const { weights, count, truncatedCount } = totalsOf(selection, view);
  const notes = summary.notes.filter(({ guest }) => guest);

  return [
    time,
    stat(isOfExits ? 'Exits' : 'Samples', countText(count)),
    countedEvent
      ? stat(countedEvent, countText(weights[Kind.USED]))
      : stat(isOfExits ? 'Exit time' : 'CPU used', durationText(weights[Kind.USED])),
    !isOfExits && stealStat(selection, weights[Kind.STOLEN]),
    profile.hasWaits && stat('Runnable', durationText(weights[Kind.RUNNABLE])),
    profile.hasWaits && stat('Blocked', durationText(weights[Kind.BLOCKED])),
    ...hostStats(selection),
    unsampledStat(selection, weights[Kind.USED]),
    summary.lost > 0 && stat('Lost', pluralText(summary.lost, 'sample'), { isWarning: true }),
    truncatedCount > 0 &&
      stat('Cut short', shareText(truncatedCount / count), {
        isWarning: truncatedCount / count >= rules.notable_truncated_share,
      }),
    summary.guessed_share >= rules.notable_truncated_share &&
      stat('Guessed step', shareText(summary.guessed_share), { detail: 'of all stacks' }),
    ...samplerStats(summary),
    notes.length > 0 && notesButton(notes),
  ];
}

/**
 * @param {import('./profile.js').Profile} profile
 * @param {SummaryData['findings'][0]} finding
 * @param {string} prefix
 */
function findingBanner(profile, { guest, start, end, text }, prefix) {
  const lane = profile.root.children.find(({ name }) => name === guest)?.key ?? '';
  const range = [start, end].map(Date.parse);

  return element(
    'div',
    'banner finding',
    element('p', {}, text),
    button('Show', () =>
      state.set({ [`${prefix}lane`]: lane, [`${prefix}range`]: range.join('-') }),
    ),
    state.get('view') !== 'compare' &&
      hasTimeBefore(profile, range[0]) &&
      button('Compare with before', () => compareWithBefore(profile, lane, range)),
  );
}

/**
 * Warnings about the source come first, so that findings never fold them away.
 * @param {import('./profile.js').Profile} profile
 * @param {string} prefix of this side's keys in the state
 */
export function bannersOf(profile, prefix) {
  const { findings, exit_findings: exitFindings, notes } = profile.summary;
  const banners = [
    ...notes
      .filter(({ guest }) => !guest)
      .map(({ text }) => element('div', 'banner', element('p', {}, sentenceText(text)))),
    ...findings.map((finding) => findingBanner(profile, finding, prefix)),
    ...exitFindings.map(({ text, remedy }) =>
      element('div', 'banner finding', element('p', {}, `${text} ${remedy}`)),
    ),
  ];
  const rest = banners.splice(FINDINGS_SHOWN);

  return rest.length
    ? [...banners, element('details', {}, element('summary', {}, `${rest.length} more`), ...rest)]
    : banners;
}
