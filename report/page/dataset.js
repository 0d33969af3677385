// What is shown, as call paths and the mode that reads them; or why there is nothing to show.

import { Amount, pathsOf } from './aggregate.js';
import { Comparison, basisOf } from './comparison.js';
import { ComparisonMode } from './comparison_mode.js';
import { button, placeholder } from './dom.js';
import { sentenceText } from './format.js';
import { isNarrowed } from './profile.js';
import { rules } from './rules.js';
import { state } from './url_state.js';
import { ProfileMode } from './view_mode.js';

/** @typedef {import('./profile.js').Selection} Selection */
/** @typedef {import('./rules.js').ViewKey} ViewKey */
/** @typedef {{paths: import('./aggregate.js').CallPath[], mode: import('./view_mode.js').ViewMode}} Dataset */

/**
 * @param {Selection} selection
 * @param {ViewKey} view
 */
function whyEmpty(selection, view) {
  const { profile, series } = selection;
  const guests = series.parent ? series.ancestry.slice(0, 1) : profile.root.children;

  if (guests.length && guests.every(({ coverage, clocks }) => !coverage.length && clocks.length))
    return 'No agent sampled it, so the timeline has only what its host measured. For its functions, start an agent in it, or give the collector --domain.';
  if (view !== 'on_cpu' && !profile.hasWaits && profile.summary.start)
    return 'No waits were recorded in it. Record it with --off-cpu, or switch to On CPU.';
  if (!profile.root.tracks.length && profile.summary.why_empty)
    return sentenceText(profile.summary.why_empty);
  if (view === 'off_cpu') return 'Nothing waited here.';
  return `Nothing ran here.${profile.hasWaits && view === 'on_cpu' ? ' Off CPU shows where threads waited.' : ''}`;
}

/**
 * @param {Selection} selection
 * @param {ViewKey} view
 * @param {string} by
 * @returns {Dataset | HTMLElement}
 */
export function profileDataset(selection, view, by) {
  const paths = pathsOf(selection, view, by);

  if (paths.length) return { paths, mode: new ProfileMode(paths, view, selection.profile) };
  return placeholder(
    isNarrowed(selection) ? 'No samples in this selection' : 'No samples',
    whyEmpty(selection, view),
    isNarrowed(selection) && button('Select everything', () => state.set({ range: '', lane: '' })),
  );
}

/**
 * One side's paths, with only the weight that counts towards shares.
 * @param {Selection} selection
 * @param {ViewKey} view
 * @param {string} by
 * @param {boolean} isBase
 */
function sidePaths(selection, view, by, isBase) {
  const paths = pathsOf(selection, view, by);
  const counted = rules.views[view].filter((rule) => rule.in_shares).map(({ kind }) => kind);

  for (const path of paths) {
    if (!counted.includes(path.kind)) path.weight = 0;
    path.isOther = isBase;
  }
  return paths;
}

/**
 * @param {Selection} current
 * @param {Selection} base
 * @param {ViewKey} view
 */
function whyNotComparable(current, base, view) {
  const profiles = [base.profile, current.profile];
  const [baseEvent, event] = profiles.map(({ countedEvent }) => countedEvent ?? 'CPU time');
  const withoutWaits = profiles.findIndex(({ hasWaits, summary }) => !hasWaits && summary.start);

  if (view !== 'on_cpu' && withoutWaits >= 0) {
    return placeholder(
      `The ${withoutWaits ? 'current side' : 'base'} has no waits`,
      whyEmpty(withoutWaits ? current : base, view),
    );
  }
  if (
    view !== 'off_cpu' &&
    baseEvent !== event &&
    !profiles.every(({ context }) => context.measures_cpu)
  ) {
    return placeholder(
      'These cannot be compared',
      `The base counts ${baseEvent}, and the current side ${event}.`,
    );
  }
  if (base.series === current.series && `${base.steps}` === `${current.steps}`) {
    return placeholder(
      'Choose what to compare',
      'Both sides are the same. Drag over each timeline to pick a range, or click a guest, process or thread.',
    );
  }
  return undefined;
}

/**
 * @param {Required<import('./request.js').Shown>} shown
 * @param {string} by
 * @param {import('./schema.js').ReportData} [report] of the same comparison, where the page cannot tell all
 * @returns {Dataset | HTMLElement}
 */
export function comparisonDataset({ current, base, view, measure }, by, report) {
  const obstacle = whyNotComparable(current, base, view);

  if (obstacle) return obstacle;

  const paths = sidePaths(current, view, by, false).concat(sidePaths(base, view, by, true));
  const whole = Amount.of(paths);

  if (!whole.main || !whole.other) {
    return placeholder(
      `The ${whole.main ? 'base' : 'current side'} has no samples`,
      whyEmpty(whole.main ? base : current, view),
    );
  }

  const comparison = new Comparison(
    measure,
    basisOf(base, view, measure, whole.other, report?.comparison?.base_value),
    basisOf(current, view, measure, whole.main, report?.comparison?.value),
    report?.comparison?.has_spread ? report : undefined,
  );

  return { paths, mode: new ComparisonMode(comparison, whole, view, current.profile.countedEvent) };
}
