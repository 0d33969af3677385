// The half of a login that is no cookie. A browser sends cookies to every port of a host, but keeps
// this for one origin.

const ITEM = 'virtprof-page-key';

/** @param {string} key */
export function keepPageKey(key) {
  localStorage.setItem(ITEM, key);
}

/** A login link leads to the page with the key in its address. */
export function takePageKeyFromAddress() {
  const key = new URLSearchParams(location.search).get('key');

  if (!key) return;
  keepPageKey(key);
  history.replaceState(null, '', `./${location.hash}`);
}

export function pageKeyHeaders() {
  return { 'Virtprof-Page-Key': localStorage.getItem(ITEM) ?? '' };
}
