// What an unknown browser is shown.

import { element, fill, placeholder } from './dom.js';
import { UNAUTHORIZED, keepPageKey } from './page_key.js';

const WRONG_TOKEN = 'That is not this server’s token.';

/**
 * Returns why it failed, or nothing.
 * @param {string} typed
 */
async function logIn(typed) {
  const token = typed.trim().replace(/^(["'])(.*)\1$/, '$2');
  const headers = new Headers();

  try {
    headers.set('Authorization', `Bearer ${token}`);
  } catch {
    return WRONG_TOKEN;
  }

  const response = await fetch('api/login', { method: 'POST', headers }).catch(() => undefined);

  if (!response)
    return 'The server does not answer. Check that virtprof, and any SSH tunnel to it, is still running.';
  if (response.status === UNAUTHORIZED) return WRONG_TOKEN;
  if (!response.ok) return `The server answers with status ${response.status}. Try again.`;
  keepPageKey((await response.json()).key);
  return '';
}

export function loginForm() {
  const isFromLink = location.pathname.endsWith('/login');
  const token = element('input', {
    type: 'password',
    placeholder: 'Token',
    'aria-label': 'Token',
    required: true,
  });
  const message = element('span', { class: 'warning', role: 'alert' });
  const submit = async (/** @type {SubmitEvent} */ event) => {
    event.preventDefault();
    fill(message);

    const refusal = await logIn(token.value);

    fill(message, refusal);
    if (refusal) return;
    history.replaceState(null, '', `./${location.hash}`);
    location.reload();
  };
  const code = (/** @type {string} */ text) => element('code', {}, text);

  return placeholder(
    isFromLink ? 'This link has been used, or has expired' : 'Log in',
    'A link works once, for an hour, and a login lasts until virtprof stops. If virtprof prints links, open the newest. Or give its token:',
    element('form', { submit }, token, element('button', 'primary', 'Log in')),
    message,
    element(
      'span',
      'faint',
      code('virtprof serve'),
      ' prints the token when it starts. A collector keeps it in ',
      code('web-token'),
      ' in its state folder, which for SQLite is the store. With ',
      code('--web-token-file'),
      ' it is in that file.',
    ),
  );
}
