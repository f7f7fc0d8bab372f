// Draws the swarm: this node in the middle, and its peers on an orbit.

const maxDrawn = 48;
const maxLabelled = 14;
const orbit = { x: 290, y: 160 };
const glyphs = {
  star: "M0-13 3.5-3.5 13 0 3.5 3.5 0 13-3.5 3.5-13 0-3.5-3.5Z",
  satellite: "M0-6 5 0 0 6-5 0ZM-13-5h6v10h-6ZM7-5h6v10H7Z",
  gateway: "M0-11 10-5.5v11L0 11-10 5.5v-11Z",
  bootstrap: "M0-10 10 7h-20Z",
};
const dot = "M-5 0a5 5 0 1 0 10 0a5 5 0 1 0-10 0";

export const nameOf = (node) => node.name || `…${node.did.slice(-8)}`;
export const shareOf = (part, whole) => (whole > 0 ? Math.min(1, Math.max(0, (part ?? 0) / whole)) : 0);

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

function shorten(text) {
  const letters = [...text];
  return letters.length > 24 ? `${letters.slice(0, 23).join("")}…` : text;
}

function body(node, x, y, scale, labelled) {
  const load = 100 * shareOf(node.load, node.capacity);
  const group = shape("g", { class: node.role, transform: `translate(${x} ${y}) scale(${scale})` },
    shape("title", {}, `${nameOf(node)} (${node.role})`),
    shape("circle", { class: "halo", r: 30 }),
    shape("circle", { class: "disc", r: 22 }),
    shape("circle", { class: "load", r: 22, pathLength: 100, "stroke-dasharray": `${load} 100`, transform: "rotate(-90)" }),
    shape("path", { class: "glyph", d: glyphs[node.role] ?? dot }));
  if (labelled) {
    group.append(
      shape("text", { y: 44 }, shorten(nameOf(node))),
      shape("text", { y: 58, class: "detail" }, shorten(node.models?.[0] ?? node.tools?.[0] ?? node.role)));
  }
  return group;
}

export function drawSwarm(self, peers, missions) {
  const drawn = peers.slice(0, maxDrawn);
  const labelled = drawn.length <= maxLabelled;
  const busy = new Set(missions.map((mission) => mission.peer));
  const lines = [];
  const bodies = drawn.map((peer, i) => {
    const angle = Math.PI * (1.2 + (2 * i) / drawn.length);
    const x = orbit.x * Math.cos(angle);
    const y = orbit.y * Math.sin(angle);
    const link = busy.has(peer.did) ? "busy" : peer.connected ? "" : "heard";
    lines.push(shape("line", { x2: x, y2: y, class: `${peer.role} ${link}` }));
    return body(peer, x, y, labelled ? 1 : 0.5, labelled);
  });
  return [shape("ellipse", { class: "orbit", rx: orbit.x, ry: orbit.y }), ...lines, ...bodies, body(self, 0, 0, 1.15, true)];
}
