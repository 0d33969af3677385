// The rules of `virtprof report`, which report/export/page_rules.c writes into the document.

/** @typedef {'on_cpu' | 'off_cpu' | 'wall'} ViewKey */
/** @typedef {'is_significant' | 'size' | 'change' | 'total_size'} RankKey */

/**
 * @typedef {object} KindRule
 * @property {number} kind
 * @property {boolean} in_shares whether its weights count towards shares and ranks
 * @property {string | null} frame ends its stacks in the flame graph
 */

/**
 * @typedef {object} Rules
 * @property {Record<ViewKey, KindRule[]>} views the kinds of sample that each shows, the main one first
 * @property {{start: number, offset: number, name: string}[]} zone the server's, or the writer's of
 *   this file: each period with one offset from UTC, in milliseconds
 * @property {{key: string, title: string}[]} domain_parts
 * @property {string} unsampled_module
 * @property {string} unknown_frame owns a sample that has no frames
 * @property {string} truncated_frame is the root of truncated stacks
 * @property {number} significance the standard errors within which a change is noise
 * @property {RankKey[]} change_ranking what a comparison is sorted by, each downwards
 * @property {number} notable_steal_share
 * @property {number} notable_truncated_share
 * @property {{name: string, length: number, below: number}[]} duration_units
 */

/** @type {Rules} */
export const rules = JSON.parse(document.getElementById('rules')?.textContent ?? '');
