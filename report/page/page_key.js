// The half of a login that is no cookie. A browser sends cookies to every port of a host, but keeps
// this for one origin.

const KEPT = 'virtprof-page-key';
/** Anyone can make a link with a key, so that waits here until the server has taken it. */
const OFFERED = 'virtprof-offered-page-key';

export const UNAUTHORIZED = 401;

/** @param {string} key */
export function keepPageKey(key) {
  localStorage.setItem(KEPT, key);
  localStorage.removeItem(OFFERED);
}

/** A login link leads to the page with the key in its address. */
export function takePageKeyFromAddress() {
  const key = new URLSearchParams(location.search).get('key');

  if (!key) return;
  if (/^[0-9a-f]{32}$/.test(key)) localStorage.setItem(OFFERED, key);
  history.replaceState(null, '', `./${location.hash}`);
}

/**
 * @param {string} url
 * @param {RequestInit} options
 */
export async function fetchWithPageKey(url, options) {
  const send = (/** @type {string} */ key) =>
    fetch(url, { ...options, headers: { 'Virtprof-Page-Key': key } });
  const offered = localStorage.getItem(OFFERED);

  if (offered) {
    const response = await send(offered);

    if (response.ok) keepPageKey(offered);
    if (response.status !== UNAUTHORIZED) return response;
    localStorage.removeItem(OFFERED);
  }
  return send(localStorage.getItem(KEPT) ?? '');
}
