// What is known of one guest, from its samples, its agent and libvirt, and what to do about it.

import { durationText, pluralText, sentenceText, timeText } from './format.js';

/**
 * @typedef {object} GuestStatus
 * @property {string} name
 * @property {import('./schema.js').GuestData} [guest]
 * @property {import('./schema.js').AgentData} [agent]
 * @property {import('./schema.js').FleetData['domains'][0]} [domain]
 * @property {import('./schema.js').FleetData['stored'][0]} [stored]
 * @property {string} [finding]
 */

/** @typedef {{text: string, detail: string, tone: 'good' | 'warning' | 'idle'}} Health */

const LONG_SILENCE = 120e9;

/**
 * @param {GuestStatus} status
 * @param {boolean} hasCollector
 * @returns {Health}
 */
export function healthOf({ guest, agent, domain, stored }, hasCollector) {
  if (agent) {
    const heard = `${agent.transport}, heard ${durationText(agent.silent_ns)} ago`;

    if (agent.silent_ns > LONG_SILENCE) return { text: 'Silent', detail: heard, tone: 'warning' };
    if (agent.lost_samples)
      return {
        text: `Lost ${pluralText(agent.lost_samples, 'sample')}`,
        detail: heard,
        tone: 'warning',
      };
    return { text: 'Connected', detail: heard, tone: 'good' };
  }

  const end = Date.parse(stored?.end ?? guest?.coverage.at(-1)?.end ?? '');
  const detail = `until ${timeText(end)}`;

  if (!end) return { text: 'No agent', detail: domain?.state ?? '', tone: 'idle' };
  if (stored?.is_cut_short) return { text: 'Cut short', detail, tone: 'warning' };
  return hasCollector
    ? { text: 'Not connected', detail, tone: 'warning' }
    : { text: 'Recorded', detail, tone: 'idle' };
}

/**
 * As the guest saw it, or else the host.
 * @param {GuestStatus} status
 */
export function stealShareOf({ guest }) {
  return guest?.stolen_share ?? guest?.host_delay_share ?? null;
}

/** @param {GuestStatus} status */
export function adviceFor({ guest, agent, domain, stored, finding }) {
  return [
    finding,
    finding &&
      'Give its vCPUs host CPUs of their own, raise its CPU quota, or move it to a quieter host.',
    guest?.sampler === 'ptrace' &&
      'perf events are refused here, and ptrace slows what it samples. “virtprof probe” in the guest says how to allow them.',
    guest?.user_only && 'Time in the kernel is not sampled. Run the agent as root to see it.',
    agent?.lost_samples &&
      'Samples were lost. Lower the rate with -F, or check the link to the collector.',
    !domain &&
      agent?.backlog_trouble &&
      `The agent keeps its backlog in memory only: ${agent.backlog_trouble}.`,
    !domain &&
      !agent &&
      stored?.is_cut_short &&
      'Samples are missing. Start the agent again, which delivers the backlog that is left on disk.',
    ...(domain?.remedies.map(sentenceText) ?? []),
  ].flatMap((advice) => (typeof advice === 'string' ? [advice] : []));
}
