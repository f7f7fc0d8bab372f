import { element, fill, keyed, peerText, request } from "./dom.js";
import { setUpTryBox } from "./try.js";

const maxMissions = 8;
const maxNodes = 500;
const roleOrder = ["star", "satellite", "gateway", "bootstrap"];
const stateLooks = { idle: "good", online: "good", busy: "working", loading: "working" };

let nodes = [];

const nameOf = (node) => node.name || `…${node.did.slice(-8)}`;
const nameOfDID = (did) => nameOf(nodes.find((node) => node.did === did) ?? { did });
const isAway = (node) => node.state === "gone" || node.state === "not answering";
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const quiet = (...children) => element("span", "quiet", ...children);
const row = (...children) => element("li", "", ...children);
const orElse = (rows, text) => (rows.length > 0 ? rows : [row(quiet(text))]);
const counted = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

function duration(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.floor(seconds / size)} ${unit}`;
}

// The page's own requests are left out.
const appRequests = ({ requests = [] }) => requests.filter(({ route }) => /^\/(v1|api)\//.test(route));

function totals(status) {
  const present = (role) => nodes.filter((node) => node.role === role && !isAway(node)).length;
  const requests = (ok) => sum(appRequests(status).filter(({ outcome }) => (outcome === "ok") === ok).map(({ count }) => count));
  const { OK: served = 0, CANCELLED: _, ...failures } = status.served ?? {};
  const figures = [
    ["star", "Stars", present("star")],
    ["satellite", "Satellites", present("satellite")],
    ["gateway", "Waiting in the queue", status.waiting + (status.self.queued ?? 0)],
    ["gateway", "Requests answered", requests(true)],
    ["", "Requests failed", requests(false)],
  ];
  if (status.self.load !== undefined) figures.push([status.self.role, "Missions served", served], ["", "Missions failed", sum(Object.values(failures))]);
  return figures.map(([role, label, value]) => element("div", role, element("dt", "quiet", label), element("dd", "", value.toLocaleString())));
}

function nodeCard(node, isSelf) {
  const queued = node.queued ?? 0;
  const notes = [
    isSelf && "this node",
    node.stranger && "a stranger, who gets no prompts from here",
    node.load > 0 && `${node.load - queued} running, ${queued} waiting`,
    node.hasWarning && "has a problem: run fhsnode doctor there",
    (isAway(node) || node.seenSeconds > 5) && `last seen ${duration(node.seenSeconds)} ago`,
  ].filter(Boolean);
  return keyed(node.did, element("li", `${roleOrder.includes(node.role) ? node.role : ""} ${isAway(node) ? "away" : ""}`,
    element("div", "line", element("b", "", peerText(nameOf(node))), element("span", `badge ${stateLooks[node.state] ?? ""}`, node.state)),
    element("p", "", peerText(node.role, "role"), quiet(notes.map((note) => ` · ${note}`).join(""))),
    element("p", "", peerText([...(node.models ?? []), ...(node.tools ?? [])].join(", "))),
    element("p", "quiet", element("code", "", node.did))));
}

function nodeCards() {
  const cards = nodes.slice(0, maxNodes).map((node, position) => nodeCard(node, position === 0));
  return nodes.length > maxNodes ? [...cards, row(quiet(`and ${nodes.length - maxNodes} more`))] : cards;
}

function modelRows() {
  const servers = new Map();
  for (const node of nodes.filter((node) => !node.stranger && !isAway(node))) {
    for (const model of node.models ?? []) servers.set(model, [...(servers.get(model) ?? []), node]);
  }
  const server = (node, model) => element("p", "", peerText(nameOf(node)),
    node.speedModel === model && node.tokensPerSecond > 0 && quiet(` · ${node.tokensPerSecond.toFixed(0)} tokens/s`),
    !["idle", "online"].includes(node.state) && quiet(` · ${node.state}`));
  const rows = [...servers.keys()].sort().map((model) => keyed(model,
    row(element("b", "", peerText(model)), element("div", "", ...servers.get(model).map((node) => server(node, model))))));
  return orElse(rows, "No node serves a model to this one.");
}

function missionRows({ missions = [], waiting }) {
  const rows = missions.slice(0, maxMissions).map((mission) => row(
    element("span", "", mission.type === "chat" ? "Chat" : "Tool call", mission.served ? " for " : " on ", peerText(nameOfDID(mission.peer))),
    quiet(`${mission.queued ? "waiting, " : ""}${duration(mission.seconds)}`)));
  if (missions.length > maxMissions) rows.push(row(quiet(`and ${missions.length - maxMissions} more`)));
  if (waiting > 0) rows.push(row(quiet(`Waiting for a provider: ${counted(waiting, "request")}`)));
  return orElse(rows, "Nothing on this node.");
}

function requestRows(status) {
  const rows = appRequests(status).map(({ route, outcome, count }) =>
    row(element("span", "", route, " ", element("span", `badge ${outcome === "ok" ? "good" : ""}`, outcome)), count.toLocaleString()));
  return orElse(rows, `None yet. Give your app the base URL ${location.origin}/v1.`);
}

function cacheParts({ cache }) {
  if (!cache.optIn) return [element("p", "quiet", "Not running on this node. A Star turns it on with --cache.")];
  const tiers = ["fano7", "monster196884", "aeon66"].map((name) =>
    row(element("span", "", name), quiet(`${cache[name].entries} of ${cache[name].cap} entries, ${counted(cache[name].hits, "hit")}`)));
  const saved = cache.served > 0 && cache.secondsSaved < 1 ? "less than a second" : duration(cache.secondsSaved);
  return [
    element("p", "", `${counted(cache.served, "answer")} came from the cache, which saved ${saved}.`),
    element("p", "", `It holds ${counted(cache.monster196884.entries, "answer")}, and is shared with ${counted(cache.peers, "other node")}.`),
    keyed("tiers", element("details", "", element("summary", "", "Tiers"), element("ul", "rows", ...tiers))),
  ];
}

const joinStep = ({ text, command }) => row(text, command && element("div", "line", element("code", "", command), element("button", "", "Copy")));

// The clipboard's own API needs HTTPS, which a page on a home network does not have.
function copyCommand({ target }) {
  if (!target.matches("button")) return;
  getSelection().selectAllChildren(target.previousSibling);
  if (document.execCommand("copy")) target.textContent = "Copied";
}

function showState(text, look = "") {
  fill("state", text);
  document.getElementById("state").className = `badge ${look}`;
}

function show(status) {
  const { self, peers = [], problems = [], joinSteps = [] } = status;
  const rank = (node) => (roleOrder.includes(node.role) ? roleOrder.indexOf(node.role) : roleOrder.length);
  nodes = [self, ...peers.sort((a, b) => rank(a) - rank(b) || nameOf(a).localeCompare(nameOf(b)))];
  document.title = nameOf(self);
  if (self.state === "loading") showState("Loading", "working");
  else if (!status.ready) showState("Not ready");
  else if (problems.length > 0) showState("Needs attention");
  else showState("Ready", "good");
  fill("name", peerText(nameOf(self)));
  fill("about", `${self.role} · fhsnode ${status.version} · up ${duration(status.uptimeSeconds)}`);
  fill("problems", ...problems.map((problem) => element("li", "problem", problem)));
  fill("totals", ...totals(status));
  fill("nodes", ...nodeCards());
  fill("models", ...modelRows());
  fill("missions", ...missionRows(status));
  fill("requests", ...requestRows(status));
  fill("cache", ...cacheParts(status));
  fill("join", ...joinSteps.map(joinStep));
}

// whyOutdated returns the badge and the explanation for a refresh that failed.
function whyOutdated(response, wasStopping) {
  if (response?.status === 401) return ["Token changed", "The node no longer takes this token. Reload the page, and sign in with the new one."];
  if (wasStopping) return ["Stopped", "The node was told to stop."];
  return ["No answer", "The node does not answer, and did not say that it was stopping. It may have crashed, or the network may be down."];
}

async function follow() {
  const notice = document.getElementById("outdated");
  let received = Date.now();
  let stopping = false;
  for (let path = "status.json"; ; path = "status.json?next") {
    const response = await request(path, { signal: AbortSignal.timeout(6000) }).catch(() => null);
    const status = response?.ok ? await response.json().catch(() => null) : null;
    if (status) {
      [received, stopping] = [Date.now(), status.stopping];
      show(status);
    }
    notice.hidden = Boolean(status) && !stopping;
    if (!notice.hidden) {
      const [badge, explanation] = whyOutdated(response, stopping);
      showState(badge);
      fill("outdated", `${explanation} What is shown here is ${duration((Date.now() - received) / 1000)} old.`);
      await new Promise((resume) => setTimeout(resume, 1000));
    }
    if (document.hidden) await new Promise(requestAnimationFrame); // A hidden tab gets no frames, and so asks nothing.
  }
}

document.getElementById("join").addEventListener("click", copyCommand);
setUpTryBox(nameOfDID);
follow();
