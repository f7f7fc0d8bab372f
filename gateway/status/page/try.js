// The box that tries a question or a search, and shows who answered.
import { element, fill, peerText, request } from "./dom.js";

async function post(path, body) {
  const response = await request(path, { method: "POST", body: JSON.stringify(body) });
  const reply = await response.json();
  if (!response.ok) throw new Error(reply.error.message);
  return [reply, response.headers];
}

const result = (text, ...source) => element("li", "", peerText(text, "text"), element("p", "quiet", ...source));

async function ask(question, nameOfDID) {
  const started = performance.now();
  const [reply, headers] = await post("v1/chat/completions", { model: "auto", messages: [{ role: "user", content: question }] });
  const seconds = ((performance.now() - started) / 1000).toFixed(1);
  const cached = headers.get("X-FHS-Cache") === "hit" ? ", from the cache" : "";
  return [result(reply.choices[0].message.content ?? "", peerText(reply.model), " on ", peerText(nameOfDID(headers.get("X-FHS-Provider"))), `, in ${seconds} s${cached}`)];
}

// A knowledge base that is not fhsnode's may give no line.
const cite = ({ documentTitle, line }) => (line > 0 ? `${documentTitle}:${line}` : documentTitle);

async function search(question, nameOfDID) {
  const [passages] = await post("search", { query: question });
  return passages.map(({ text, citation, provider }) => result(text, peerText(cite(citation)), " on ", peerText(nameOfDID(provider))));
}

export function setUpTryBox(nameOfDID) {
  let latest;
  document.getElementById("try").addEventListener("submit", async (event) => {
    event.preventDefault();
    latest = event;
    fill("answer", element("li", "quiet", "Waiting for the swarm…"));
    const run = event.submitter.value === "search" ? search : ask;
    const rows = await run(document.getElementById("question").value, nameOfDID).catch((error) => [element("li", "problem", error.message)]);
    if (latest === event) fill("answer", ...rows);
  });
}
