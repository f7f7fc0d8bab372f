// Reads a plan from standard input, runs its missions and prints their outcomes, both as JSON.
// test/e2e/jspeer_test.go has the two shapes. The missions of a round run together.
import { json } from "node:stream/consumers";
import { Navigator } from "./navigator.js";
import { fromDynamic, loadSchema, toDynamic } from "./schema.js";

const plan = await json(process.stdin);
const navigator = await Navigator.join(loadSchema(Buffer.from(plan.descriptors, "base64")), plan.bootstrap);
const outcomes = [];
for (const round of plan.rounds) {
  outcomes.push(...(await Promise.all(round.map(run))));
}
process.stdout.write(JSON.stringify(outcomes), () => process.exit());

async function run(mission) {
  const capability = mission.tool ?? "chat";
  await navigator.discover(capability);
  const payloads = mission.tool
    ? await navigator.run("tool_call", capability, (missionId) => toolRequest(missionId, mission))
    : await navigator.run("chat", capability, (missionId) => chatRequest(missionId, mission));
  const { error, result, toolCalls } = payloads.at(-1).value;
  return {
    frames: payloads.map((payload) => payload.case),
    text: payloads.map(({ value }) => value.delta ?? "").join(""),
    calls: toolCalls?.map((call) => ({ name: call.function.name, arguments: fromDynamic(call.function.arguments) })),
    result: result && fromDynamic(result),
    error,
  };
}

function chatRequest(missionId, { prompt, tools }) {
  return { case: "chatRequest", value: { missionId, model: "auto", messages: [{ role: "user", content: prompt }], tools } };
}

function toolRequest(missionId, mission) {
  const call = { id: missionId, type: "function", function: { name: mission.tool, arguments: toDynamic(mission.arguments) } };
  return { case: "toolCall", value: { missionId, toolCalls: [call] } };
}
