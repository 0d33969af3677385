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
import { EXIT_EVENT } from './query_bar.js';
import { rules } from './rules.js';
import { stealOf, totalsOf } from './totals.js';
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

/**
 * Figures are of the selection, but for those about losses, which are not kept by time or thread.
 * @param {Selection} selection
 * @param {boolean} isOffCpu
 */
export function statsOf(selection, isOffCpu) {
  const { profile, steps } = selection;
  const { summary, countedEvent } = profile;

  if (!summary.start || !summary.end || !summary.samplings.length) return [];

  const start = Math.max(profile.timeOf(steps[0]), Date.parse(summary.start));
  const end = Math.max(start, Math.min(profile.timeOf(steps[1]), Date.parse(summary.end)));
  const { weights, count, truncatedCount } = totalsOf(selection, isOffCpu ? 'off_cpu' : 'on_cpu');
  const notes = summary.notes.filter(({ guest }) => guest);
  const isOfExits = summary.event === EXIT_EVENT;

  return [
    stat('Time', spanText(start, end)),
    stat(isOfExits ? 'Exits' : 'Samples', countText(count)),
    countedEvent
      ? stat(countedEvent, countText(weights[Kind.USED]))
      : stat(isOfExits ? 'Exit time' : 'CPU used', durationText(weights[Kind.USED])),
    !isOfExits && stealStat(selection, weights[Kind.STOLEN]),
    profile.hasWaits && stat('Runnable', durationText(weights[Kind.RUNNABLE])),
    profile.hasWaits && stat('Blocked', durationText(weights[Kind.BLOCKED])),
    summary.unsampled_ns > 0 &&
      stat('Unsampled', shareText(summary.unsampled_share ?? 0), {
        detail: `${durationText(summary.unsampled_ns)} in all`,
        isWarning: true,
      }),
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
 * @param {SummaryData} summary
 * @param {string} prefix of this side's keys in the state
 */
export function bannersOf({ findings, exit_findings: exitFindings, notes }, prefix) {
  const banners = [
    ...findings.map(({ guest, start, end, text }) =>
      element(
        'div',
        'banner finding',
        element('p', {}, text),
        button('Show', () =>
          state.set({
            [`${prefix}lane`]: guest,
            [`${prefix}range`]: `${Date.parse(start)}-${Date.parse(end)}`,
          }),
        ),
      ),
    ),
    ...exitFindings.map(({ text, remedy }) =>
      element('div', 'banner finding', element('p', {}, `${text} ${remedy}`)),
    ),
    ...notes
      .filter(({ guest }) => !guest)
      .map(({ text }) => element('div', 'banner', element('p', {}, sentenceText(text)))),
  ];
  const rest = banners.splice(FINDINGS_SHOWN);

  return rest.length
    ? [...banners, element('details', {}, element('summary', {}, `${rest.length} more`), ...rest)]
    : banners;
}
