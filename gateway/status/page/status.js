// Peers choose much of the text here, so it goes into the page only as text nodes, never as markup.
import { drawSwarm, nameOf, shareOf } from "./swarm.js";

const refreshMs = 1000;
const maxMissions = 8;
const maxNodes = 500;
const roleOrder = ["star", "satellite", "nova", "multi", "bootstrap", "caller", "peer"];

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

const foreign = (text) => element("bdi", "", text);
const sum = (counts) => Object.values(counts ?? {}).reduce((total, count) => total + count, 0);

// fill replaces only the children that differ, so that a selected DID stays selected.
function fill(id, children) {
  const parent = document.getElementById(id);
  children.forEach((child, i) => {
    const fresh = typeof child === "string" ? new Text(child) : child;
    const old = parent.childNodes[i];
    if (!old) parent.append(fresh);
    else if (!old.isEqualNode(fresh)) old.replaceWith(fresh);
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

function bar(part, whole) {
  const filled = element("span", "");
  filled.style.width = `${Math.round(100 * shareOf(part, whole))}%`;
  return element("span", "bar", filled);
}

function duration(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.floor(seconds / size)} ${unit}`;
}

function totals({ self, peers = [], served, asked }) {
  const count = (role) => [self, ...peers].filter((node) => node.role === role).length;
  const provides = self.load !== undefined;
  const { OK: done = 0, CANCELLED: _, ...failures } = (provides ? served : asked) ?? {};
  return [
    ["star", "Stars", count("star")],
    ["satellite", "Satellites", count("satellite")],
    ["gateway", provides ? "Missions served" : "Missions asked", done],
    ["", "Failed", sum(failures)],
  ].map(([role, label, value]) => element("div", role, element("dt", "quiet", label), element("dd", "", value.toLocaleString())));
}

function missionRows({ self, missions = [], peers = [] }) {
  const rows = missions.slice(0, maxMissions).map((mission) => element("li", "",
    element("b", "", mission.type === "chat" ? "Chat" : "Tool call"),
    element("span", "quiet", mission.served ? "for" : "on"),
    foreign(nameOf([self, ...peers].find((peer) => peer.did === mission.peer) ?? { did: mission.peer })),
    element("span", "quiet", `${mission.queued ? "queued, " : ""}${duration(mission.seconds)}`)));
  if (missions.length > maxMissions) rows.push(element("li", "quiet", `and ${missions.length - maxMissions} more`));
  return rows.length > 0 ? rows : [element("li", "quiet", "None on this node.")];
}

function cacheRows({ cache }) {
  if (!cache.optIn) return [element("li", "quiet", "Off on this node. A Star turns it on with --cache.")];
  const rows = ["fano7", "monster196884", "aeon66"].map((name) => element("li", "gateway",
    element("span", "", name),
    bar(cache[name].entries, cache[name].cap),
    element("span", "quiet", `${cache[name].entries}/${cache[name].cap}`),
    element("span", "quiet", `hits: ${cache[name].hits}`)));
  return [...rows, element("li", "quiet", `${Math.ceil(cache.bytes / 1024).toLocaleString()} KiB stored · peers: ${cache.peers} · refused: ${sum(cache.refused)}`)];
}

function nodeRows({ self, peers = [] }) {
  const rows = [self, ...peers.slice(0, maxNodes)].map((node) => element("tr", node.role,
    element("td", "", foreign(node === self ? `${nameOf(node)} (this node)` : nameOf(node))),
    element("td", "", node.role),
    element("td", "", foreign([...(node.models ?? []), ...(node.tools ?? [])].join(", "))),
    element("td", "quiet", ...(node.load === undefined ? [] : [bar(node.load, node.capacity), `${node.load}/${node.capacity ?? 0}`])),
    element("td", "", element("code", "", node.did))));
  if (peers.length > maxNodes) rows.push(element("tr", "", element("td", "quiet", `and ${peers.length - maxNodes} more`)));
  return rows;
}

function showState(text, ready) {
  fill("state", [text]);
  document.getElementById("state").classList.toggle("ready", ready);
}

function show(status) {
  const { self, peers = [], missions = [], problems = [], addrs = [] } = status;
  peers.sort((a, b) => roleOrder.indexOf(a.role) - roleOrder.indexOf(b.role));
  document.title = nameOf(self);
  showState(status.ready ? "Ready" : "Not ready", status.ready);
  fill("name", [nameOf(self)]);
  fill("about", [`${self.role} · fhsnode ${status.version} · up ${duration(status.uptimeSeconds)}`]);
  fill("problems", problems.map((problem) => element("li", "", problem)));
  fill("swarm", drawSwarm(self, peers, missions));
  fill("totals", totals(status));
  fill("missions", missionRows(status));
  fill("cache", cacheRows(status));
  fill("nodes", nodeRows(status));
  fill("join", addrs.length > 0 ? ["Join through this node with ", element("code", "", `--bootstrap ${addrs[0]}`)] : []);
}

async function refresh() {
  // fetch refuses an address with a password in it, which the page's own may have.
  const url = new URL("status.json", location.origin + location.pathname);
  const status = await fetch(url, { signal: AbortSignal.timeout(10 * refreshMs) })
    .then((response) => (response.ok ? response.json() : null))
    .catch(() => null);
  setTimeout(() => requestAnimationFrame(refresh), refreshMs); // A hidden tab gets no frames, and so asks nothing.
  document.body.classList.toggle("stale", !status);
  if (status) show(status);
  else showState("No answer from the node", false);
}

refresh();
