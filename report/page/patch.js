// Redrawing under someone's hands: what is unchanged stays, with its focus and its selected text.

/**
 * @param {Node} shown
 * @param {Node} wanted
 */
function patchNode(shown, wanted) {
  if (shown.isEqualNode(wanted)) return;
  if (
    shown instanceof Element &&
    !(shown instanceof HTMLButtonElement) &&
    shown.cloneNode().isEqualNode(wanted.cloneNode())
  )
    patch(shown, ...wanted.childNodes);
  else shown.parentNode?.replaceChild(wanted, shown);
}

/**
 * As fill(). What stays keeps its listeners, so buttons that differ in what they do must differ in
 * their text or attributes.
 * @param {Element} parent
 * @param {(Node | string | false | null | undefined)[]} children
 */
export function patch(parent, ...children) {
  const shown = [...parent.childNodes];
  const wanted = children.flatMap((child) =>
    child ? [typeof child === 'string' ? new Text(child) : child] : [],
  );

  wanted.forEach((node, i) => (shown[i] ? patchNode(shown[i], node) : parent.append(node)));
  for (const node of shown.slice(wanted.length)) node.remove();
}
