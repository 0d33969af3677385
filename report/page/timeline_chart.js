// The timeline's drawing: its axis, and one series' chart.

import { THREAD_STATES, activityOf, meanOf } from './activity.js';
import { Kind } from './schema.js';
import { element, prepareCanvas } from './dom.js';
import { clockText, countText, dayText, zoneOffset } from './format.js';
import { styleNamed, paintBox, theme } from './styles.js';

/** @typedef {import('./profile.js').Series} Series */
/** @typedef {import('./profile.js').Profile} Profile */

const CHART_HEIGHT = 30;
const NARROWEST_COLUMN = 3;
const TICK_SPACING = 110;
const [SECOND, MINUTE, HOUR, DAY] = [1e3, 60e3, 3600e3, 86400e3];
const TICK_LENGTHS = [
  ...[1, 2, 5, 10, 20, 50, 100, 200, 500],
  ...[SECOND, MINUTE].flatMap((unit) => [1, 2, 5, 10, 15, 30].map((count) => count * unit)),
  ...[1, 2, 3, 6, 12].map((count) => count * HOUR),
];

/**
 * Labels at round times in the page's zone.
 * @param {Profile} profile
 * @param {number} width
 */
export function axisTicks(profile, width) {
  const [start, end] = [profile.origin, profile.timeOf(profile.stepCount)];
  const wanted = ((end - start) * TICK_SPACING) / width;
  const length =
    TICK_LENGTHS.find((candidate) => candidate >= wanted) ?? Math.ceil(wanted / DAY) * DAY;
  const zone = -zoneOffset(start);
  const ticks = [];

  for (let time = Math.ceil((start - zone) / length) * length + zone; time < end; time += length) {
    const tick = element(
      'span',
      'tick',
      (time - zone) % DAY ? clockText(time, length) : dayText(time),
    );

    tick.style.left = `${(100 * (time - start)) / (end - start)}%`;
    ticks.push(tick);
  }
  return ticks;
}

/**
 * How many steps are drawn as one column.
 * @param {Profile} profile
 * @param {number} width
 */
export function columnSteps(profile, width) {
  return Math.ceil((NARROWEST_COLUMN * profile.stepCount) / width);
}

/**
 * The states that share a scale: events cannot be stacked with threads.
 * @param {Profile} profile
 */
export function statesShown(profile) {
  return profile.countedEvent ? THREAD_STATES.slice(0, 1) : THREAD_STATES;
}

/**
 * Silence is not idleness: time when a guest was not being sampled is marked.
 * @param {CanvasRenderingContext2D} context
 * @param {Profile} profile
 * @param {Series} series
 * @param {number} width
 */
function paintGaps(context, profile, series, width) {
  const xOf = (/** @type {number} */ time) =>
    ((time - profile.origin) * width) / (profile.step * profile.stepCount);
  const [start, end] = [profile.summary.start, profile.summary.end].map((time) =>
    Date.parse(time ?? ''),
  );
  let from = start;

  for (const [first, last] of [...series.coverage, [end, end]]) {
    paintBox(
      context,
      { colour: theme.get('surface'), texture: 'crosses' },
      xOf(from),
      0,
      xOf(first) - xOf(from),
      CHART_HEIGHT,
    );
    from = last;
  }
}

/**
 * @param {HTMLCanvasElement} canvas
 * @param {Profile} profile
 * @param {Series} series
 * @param {number} width
 * @param {boolean} isOffCpu whether blocked threads count towards the scale
 * @returns {string} what the top of the chart stands for
 */
export function drawSeries(canvas, profile, series, width, isOffCpu) {
  const context = prepareCanvas(canvas, width, CHART_HEIGHT);
  const [activity, states, stride] = [
    activityOf(profile, series),
    statesShown(profile),
    columnSteps(profile, width),
  ];
  const columns = Array.from({ length: Math.ceil(profile.stepCount / stride) }, (_, column) =>
    states.map(({ kind }) => meanOf(activity[kind], column * stride, (column + 1) * stride)),
  );
  const heights = columns.map((values) =>
    values.reduce(
      (sum, value, i) => sum + (isOffCpu || states[i].kind !== Kind.BLOCKED ? value : 0),
      0,
    ),
  );
  // Sampling makes a busy thread read a little over or under one.
  const most = profile.countedEvent || series.clocks.length ? Infinity : series.threadCount;
  const top = Math.max(1, Math.min(Math.ceil(Math.max(...heights) - 0.2), most));
  const xOf = (/** @type {number} */ column) =>
    Math.round((column * stride * width) / profile.stepCount);

  paintGaps(context, profile, series, width);
  columns.forEach((values, column) => {
    let [sum, floor] = [0, CHART_HEIGHT];

    values.forEach((value, i) => {
      const ceiling = CHART_HEIGHT - (CHART_HEIGHT - 3) * Math.min((sum += value) / top, 1);

      if (value)
        paintBox(
          context,
          styleNamed(states[i].name),
          xOf(column),
          ceiling,
          xOf(column + 1) - xOf(column),
          floor - ceiling,
        );
      floor = ceiling;
    });
  });
  if (!profile.summary.duration_ns) return ''; // folded stacks have no rate
  return profile.countedEvent ? `${countText((top * SECOND) / profile.step)}/s` : countText(top);
}
