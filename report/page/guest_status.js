// What is known of one guest, from its samples, its agents and libvirt, and what to do about it.

import { durationText, pluralText, sentenceText, timeText } from './format.js';

/** @typedef {import('./schema.js').FleetData} FleetData */

/**
 * @typedef {object} GuestStatus
 * @property {string} name
 * @property {number} place in the order of names
 * @property {Record<string, string>} labels
 * @property {import('./schema.js').AgentData[]} agents
 * @property {Health} health
 * @property {import('./schema.js').GuestData} [guest]
 * @property {FleetData['domains'][0]} [domain]
 * @property {FleetData['stored'][0]} [stored]
 * @property {string} [finding]
 */

/** @typedef {Omit<GuestStatus, 'place' | 'labels' | 'health'>} Evidence */
/** @typedef {{text: string, detail: string, tone: 'good' | 'warning' | 'idle'}} Health */

const HOST_SAMPLER = 'host';

const NAME_ORDER = new Intl.Collator('en', { numeric: true });

/**
 * @param {GuestStatus['agents']} agents
 * @returns {Health}
 */
function healthOfAgents(agents) {
  const silent = agents.filter((agent) => agent.is_silent).length;
  const lost = agents.reduce((sum, agent) => sum + agent.lost_samples, 0);
  const silence = Math.max(...agents.map((agent) => agent.silent_ns));
  const link = agents.length > 1 ? `${agents.length} agents` : agents[0].transport;
  const detail = `${link}, heard ${silence < 1e9 ? 'just now' : `${durationText(silence)} ago`}`;

  if (silent)
    return {
      text: silent < agents.length ? `${silent} silent` : 'Silent',
      detail,
      tone: 'warning',
    };
  if (lost) return { text: `Lost ${pluralText(lost, 'sample')}`, detail, tone: 'warning' };
  return { text: 'Connected', detail, tone: 'good' };
}

/**
 * Whether the figures are the host's, since no agent had any.
 * @param {Evidence} status
 */
export function isSeenFromHost({ guest }) {
  return Boolean(
    guest && (guest.sampler === HOST_SAMPLER || (!guest.covered_ns && guest.host_run_ns !== null)),
  );
}

/**
 * @param {Evidence} status
 * @param {boolean} hasCollector
 * @returns {Health}
 */
function healthOf(status, hasCollector) {
  const { guest, agents, domain, stored } = status;
  const sampledUntil = hasCollector || isSeenFromHost(status) ? '' : guest?.coverage.at(-1)?.end;
  const end = Date.parse(stored?.end ?? sampledUntil ?? '');
  const detail = end ? `until ${timeText(end)}` : '';

  if (domain && !['running', 'idle'].includes(domain.state))
    return {
      text: sentenceText(domain.state).slice(0, -1),
      detail: detail && `sampled ${detail}`,
      tone: domain.state === 'shut off' ? 'idle' : 'warning',
    };
  if (agents.length) return healthOfAgents(agents);
  if (!end)
    return {
      text: 'No agent',
      detail: isSeenFromHost(status) ? 'seen from the host' : (domain?.state ?? ''),
      tone: 'idle',
    };
  if (stored?.is_cut_short) return { text: 'Cut short', detail, tone: 'warning' };
  return hasCollector
    ? { text: 'Not connected', detail, tone: 'warning' }
    : { text: 'Recorded', detail, tone: 'idle' };
}

/**
 * Joins all that is known by the guests' names.
 * @param {FleetData} fleet
 * @param {boolean} isStale whether `fleet` is
 * @param {import('./schema.js').SummaryData} [summary]
 * @returns {GuestStatus[]}
 */
export function statusesOf({ collector, agents, domains, stored }, isStale, summary) {
  /** @type {Map<string, Evidence>} */
  const known = new Map();
  const of = (/** @type {string} */ name) =>
    known.get(name) ?? /** @type {Evidence} */ (known.set(name, { name, agents: [] }).get(name));

  for (const guest of summary?.guests ?? []) of(guest.name).guest = guest;
  for (const { guest, text } of summary?.findings ?? []) of(guest).finding = text;
  for (const entry of stored) of(entry.name).stored = entry;
  for (const agent of agents) of(agent.name).agents.push(agent);
  for (const domain of domains) if (domain.is_domain) of(domain.name).domain = domain;
  return [...known.values()]
    .sort((a, b) => NAME_ORDER.compare(a.name, b.name))
    .map((status, place) => {
      const health = healthOf(status, Boolean(collector));

      return {
        ...status,
        place,
        labels: { ...status.stored?.labels, ...status.guest?.labels },
        health: isStale ? { text: 'Unknown', detail: `was: ${health.text}`, tone: 'idle' } : health,
      };
    });
}

/** @param {GuestStatus} status */
export function labelsOf({ labels }) {
  return Object.entries(labels).map((pair) => pair.join('='));
}

/** @param {GuestStatus} status */
export function platformOf({ agents, guest, stored }) {
  return agents[0]?.platform || guest?.platform || stored?.platform || '';
}

/**
 * @param {GuestStatus} status
 * @returns {{sampler: string | null, reason: string | null} | undefined}
 */
export function samplingOf(status) {
  const byClocks = { sampler: HOST_SAMPLER, reason: null };

  return (
    status.agents.find((agent) => agent.sampler) ??
    (isSeenFromHost(status) ? byClocks : status.guest)
  );
}

/**
 * As the guest saw it, or else the host.
 * @param {GuestStatus} status
 */
export function stealShareOf({ guest }) {
  return guest?.stolen_share ?? guest?.host_delay_share ?? null;
}

/** @param {GuestStatus} status */
export function adviceFor({ guest, agents, domain, stored, finding }) {
  const backlogTrouble = agents.find((agent) => agent.backlog_trouble)?.backlog_trouble;

  return [
    agents.some((agent) => agent.is_silent) &&
      'An agent is connected but sends nothing. Check that the guest runs, and that the agent is not stopped.',
    finding,
    finding &&
      'Give its vCPUs host CPUs of their own, raise its CPU quota, or move it to a quieter host.',
    guest?.sampler === 'ptrace' &&
      'perf events are refused here, and ptrace slows what it samples. “virtprof probe” in the guest says how to allow them.',
    guest?.user_only && 'Time in the kernel is not sampled. Run the agent as root to see it.',
    agents.some((agent) => agent.lost_samples) &&
      'Samples were lost. Lower the rate with -F, or check the link to the collector.',
    !domain && backlogTrouble && `The agent keeps its backlog in memory only: ${backlogTrouble}.`,
    !domain &&
      !agents.length &&
      stored?.is_cut_short &&
      'Samples are missing. Start the agent again, which delivers the backlog that is left on disk.',
    ...(domain?.remedies.map(sentenceText) ?? []),
  ].flatMap((advice) => (typeof advice === 'string' ? [advice] : []));
}
