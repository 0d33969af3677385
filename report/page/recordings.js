// Recordings that agents were asked for. They go on without their dialog, and the fleet shows them.

import { api } from './api.js';
import { button, element } from './dom.js';
import { sentenceText } from './format.js';
import { state } from './url_state.js';

/** @typedef {import('./schema.js').SourceData} SourceData */

/** @type {Set<string>} those that were seen under way, until their outcome has been noticed */
export const followed = new Set();

/** @param {string} id */
export function openRecording(id) {
  followed.delete(id);
  state.open({ source: id });
}

/** @param {SourceData} source */
export function progressBar({ elapsed_ns: elapsed, duration_ns: duration }) {
  return element('progress', { max: duration ?? 1, value: elapsed ?? 0, 'aria-label': 'Recorded' });
}

/**
 * If it fails, the recording is still shown as under way, and the button can be pressed again.
 * @param {SourceData} source
 */
export function finishButton({ id }) {
  const finish = () => api.call('api/finish', { source: id }, { method: 'POST' }).catch(() => {});

  return button('Finish now', finish, { 'data-source-id': id });
}

/** @param {SourceData} source */
export function outcomeText({ state: outcome, guest, error, remedy }) {
  const subject = `The recording in ${guest}`;

  if (outcome === 'ready') return `${subject} is ready.`;
  return [`${subject} ${outcome === 'failed' ? 'failed' : 'was cut short'}: ${error}`, remedy]
    .flatMap((phrase) => (phrase ? [sentenceText(phrase)] : []))
    .join(' ');
}

/**
 * @param {SourceData} source
 * @param {() => void} onChange
 */
function bannerOf(source, onChange) {
  const { id, guest, state: outcome } = source;
  const dismiss = () => {
    followed.delete(id);
    onChange();
  };
  const parts =
    outcome === 'recording'
      ? [element('p', {}, `Recording in ${guest}…`), progressBar(source), finishButton(source)]
      : [
          element('p', {}, outcomeText(source)),
          outcome !== 'failed' && button('Open', () => openRecording(id), { 'data-source-id': id }),
          button('Dismiss', dismiss, { class: 'quiet', 'data-source-id': id }),
        ];

  return element('div', `banner recording${source.error ? '' : ' calm'}`, ...parts);
}

/** @param {() => void} onChange */
export function recordingBanners(onChange) {
  for (const source of api.sources) if (source.state === 'recording') followed.add(source.id);
  return api.sources
    .filter(({ id }) => followed.has(id))
    .map((source) => bannerOf(source, onChange));
}
