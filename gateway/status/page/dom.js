// Peers choose much of the page's text, so it goes in only as text nodes, never as markup.

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children.filter((child) => child !== false && child !== undefined));
  return made;
}

// A peer's text is isolated, so that a right-to-left name cannot reorder the words around it.
export const peerText = (text, className = "") => element("bdi", className, text);

export function keyed(key, made) {
  made.dataset.key = key;
  return made;
}

// update gives an element new children. It keeps the nodes that stay, and with them the selection and the focus.
export function update(parent, children) {
  const keyOf = (node, position) => `${node.nodeName} ${node.dataset?.key ?? position}`;
  const fresh = children.map((child) => (typeof child === "string" ? new Text(child) : child));
  const wanted = new Set(fresh.map(keyOf));
  const kept = new Map([...parent.childNodes].map((node, position) => [keyOf(node, position), node]));
  for (const [key, node] of kept) if (!wanted.has(key)) node.remove();
  fresh.forEach((child, position) => {
    const node = kept.get(keyOf(child, position)) ?? child;
    if (parent.childNodes[position] !== node) parent.insertBefore(node, parent.childNodes[position] ?? null);
    if (node.isEqualNode(child)) return;
    if (node instanceof Text) {
      node.data = child.data;
    } else {
      node.className = child.className;
      update(node, [...child.childNodes]);
    }
  });
}

export const fill = (id, ...children) => update(document.getElementById(id), children);

// request asks this node. fetch refuses an address with a password in it, which the page's own may have.
// The header keeps the browser from asking for a password on every refresh after the token has changed.
export function request(path, options = {}) {
  const headers = { "Content-Type": "application/json", "X-Requested-With": "fetch" };
  return fetch(new URL(path, location.origin + location.pathname), { ...options, headers });
}
