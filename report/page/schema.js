// The JSON that the page is fed, which docs/reference/api.md describes.

/**
 * @typedef {object} GuestData
 * @property {string} name
 * @property {string} platform
 * @property {Record<string, string>} labels
 * @property {string | null} sampler
 * @property {string | null} reason
 * @property {boolean} user_only
 * @property {number} samples
 * @property {number | null} used_ns
 * @property {number | null} used_cpus
 * @property {number | null} host_run_ns
 * @property {number | null} stolen_share
 * @property {number | null} host_delay_share
 * @property {number} covered_ns
 * @property {{start: string, end: string}[]} coverage
 */

/**
 * @typedef {object} SummaryData
 * @property {string | null} start
 * @property {string | null} end
 * @property {number} duration_ns
 * @property {string | null} why_empty
 * @property {number} samples
 * @property {boolean} may_lack_samples
 * @property {number | null} host_delay_share
 * @property {ReportRow[]} domains
 * @property {{event: string}[]} [event_totals]
 * @property {number} lost
 * @property {number | null} unsampled_share
 * @property {number} unsampled_ns
 * @property {number | null} stolen_share
 * @property {number} truncated_share
 * @property {number} guessed_share
 * @property {boolean} user_only
 * @property {{sampler: string, reason: string, event: string}[]} samplings
 * @property {{guest: string | null, time: string | null, text: string}[]} notes
 * @property {{guest: string, start: string, end: string, text: string}[]} findings
 * @property {{text: string, remedy: string}[]} exit_findings
 * @property {string | null} stolen_source
 * @property {boolean} has_exits
 * @property {boolean} left_out_host
 * @property {string} event
 * @property {GuestData[]} guests
 */

/** @typedef {Record<string, any>} ReportRow its keys depend on what was asked for */

/**
 * @typedef {object} ReportParts
 * @property {ReportRow[]} rows
 * @property {string[]} [source_warnings]
 * @property {{measure: string, has_spread: boolean, gain_is_noise: boolean, value: number, base_value: number}} [comparison]
 */

/** @typedef {SummaryData & ReportParts} ReportData */

/**
 * @typedef {object} ContextData
 * @property {string | null} source
 * @property {[option: string, value: string | null][]} filters
 * @property {string | null} since
 * @property {string | null} until
 * @property {('command' | 'span' | 'untold')[]} runs
 * @property {boolean} is_stored
 * @property {boolean} has_waits
 * @property {boolean} measures_cpu
 * @property {boolean} lacks_duration
 * @property {boolean} chooses_processes
 */

/**
 * One thread's samples of one kind, summed by step of time and stack, in order of time.
 * @typedef {object} TrackData
 * @property {number} guest
 * @property {number} pid
 * @property {number} tid
 * @property {string} process
 * @property {string} thread
 * @property {number} run
 * @property {number} labels
 * @property {number} is_unsampled
 * @property {number} kind
 * @property {number} period
 * @property {number} sees_stolen
 * @property {number} in_steal_share
 * @property {number[]} steps each since the row before
 * @property {number[]} stacks
 * @property {number[]} counts
 * @property {number[]} [weights] left out if each is its count times the period
 * @property {number[]} [added_variances] by windows or thinning; left out if all are 0
 */

/**
 * @typedef {object} ProfileData
 * @property {SummaryData} summary
 * @property {string | null} counted_event
 * @property {number} origin_ms
 * @property {number} step_ms
 * @property {number} step_count
 * @property {string[]} modules
 * @property {{name: string[], module: number[], kind: number[]}} functions
 * @property {string[]} frame_kinds
 * @property {Record<string, string>[]} label_sets
 * @property {ContextData} context
 * @property {{function: number[], caller: number[]}} stacks
 * @property {Record<'on_cpu' | 'off_cpu', {distance?: number[]}>} owners
 * @property {TrackData[]} tracks
 * @property {{guest: number, ran: number[], lost: number[]}[]} steal_clocks
 * @property {{guest: number, kind: number, weights: number[]}[]} clocks
 */

/**
 * @typedef {object} SourceData
 * @property {string} id
 * @property {string} name
 * @property {'store' | 'recording' | 'ordered'} kind
 * @property {'ready' | 'recording' | 'cut_short' | 'failed'} state
 * @property {string | null} [guest]
 * @property {number | null} [elapsed_ns]
 * @property {number | null} [duration_ns]
 * @property {string | null} error
 * @property {string | null} remedy
 */

/**
 * @typedef {object} AgentData
 * @property {string} name
 * @property {string} transport
 * @property {string} platform
 * @property {string} sampler
 * @property {string} reason
 * @property {number} silent_ns
 * @property {boolean} is_silent
 * @property {number} lost_samples
 * @property {string} backlog_trouble
 * @property {boolean} allows_control
 */

/**
 * @typedef {object} FleetData
 * @property {{stored_samples: number, store_bytes: number, store_trouble: string | null} | null} collector
 * @property {AgentData[]} agents
 * @property {{name: string, state: string, is_domain: boolean, remedies: string[]}[]} domains
 * @property {{name: string, host: string, platform: string, labels: Record<string, string>, end: string, is_cut_short: boolean}[]} stored
 * @property {string | null} libvirt_trouble
 */

/**
 * A row of `report --by`, whose name is under the key that it is grouped by.
 * @typedef {{share: number, used_ns?: number, events?: number, stolen_ns: number | null}} GroupData
 */

/** @typedef {{pid: number, name: string, user: string, cpu_share: number}} ProcessData */

/** The values of a track's `kind`. */
export const Kind = Object.freeze({ USED: 0, STOLEN: 1, BLOCKED: 2, RUNNABLE: 3 });

/** The stacks that have no frame. */
export const Stack = Object.freeze({ COMPLETE: 0, TRUNCATED: 1 });
