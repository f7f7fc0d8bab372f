// A caller with the TypeScript Navigator's habits: WebSocket only, it dials nothing but the bid's
// first address, does not wait for its assignment to spread, never pings and never closes a stream.
// Where that Navigator drops a bad message in silence, this one throws, which ends the process.
import { randomUUID } from "node:crypto";
import { EventEmitter, once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { noise } from "@chainsafe/libp2p-noise";
import { yamux } from "@chainsafe/libp2p-yamux";
import { generateKeyPair } from "@libp2p/crypto/keys";
import { gossipsub } from "@libp2p/gossipsub";
import { identify } from "@libp2p/identify";
import { webSockets } from "@libp2p/websockets";
import { multiaddr } from "@multiformats/multiaddr";
import * as lengthPrefixed from "it-length-prefixed";
import { createLibp2p } from "libp2p";
import { Wire } from "./wire.js";

const streamProtocol = "/fhs/v1/0.1.0";
const topics = {
  NodeAdvertiseMessage: "fhs/v1/nodes/advertise",
  MissionOfferMessage: "fhs/v1/missions/offer",
  MissionBidMessage: "fhs/v1/missions/bid",
  MissionAssignMessage: "fhs/v1/missions/assign",
  ReputationUpdateMessage: "fhs/v1/reputation/update",
};
const heard = ["NodeAdvertiseMessage", "MissionBidMessage", "ReputationUpdateMessage"];
const finalFrames = new Set(["chatCompleted", "chatError", "toolResult", "toolError"]);
const advertGapMs = 250;
const bidDeadlineMs = 2000;
const offerAttempts = 15;
const beacon = { fhsVersion: "0.1", provider: { id: "navigator", type: 4, visibility: 3 } };

export class Navigator {
  #beacons = new Map();
  #events = new EventEmitter();
  #node;
  #wire;

  static async join(schema, bootstrap) {
    const privateKey = await generateKeyPair("Ed25519");
    const node = await createLibp2p({
      privateKey,
      transports: [webSockets()],
      connectionEncrypters: [noise()],
      streamMuxers: [yamux()],
      services: { identify: identify(), pubsub: gossipsub() },
    });
    const navigator = new Navigator(node, new Wire(schema, privateKey));
    await node.dial(multiaddr(bootstrap));
    return navigator;
  }

  constructor(node, wire) {
    this.#node = node;
    this.#wire = wire;
    this.#events.on("NodeAdvertiseMessage", (advert) => this.#beacons.set(advert.did, advert.beacon));
    this.#events.on("MissionBidMessage", (bid) => this.#events.emit(bid.missionId, bid));
    node.services.pubsub.addEventListener("message", ({ detail }) => {
      const name = heard.find((candidate) => topics[candidate] === detail.topic);
      this.#events.emit(name, wire.open(name, detail.data));
    });
    for (const name of heard) node.services.pubsub.subscribe(topics[name]);
  }

  /** Waits until an advert lists the capability. Providers answer a newcomer's own advert at once. */
  async discover(capability) {
    const offers = (known) => known.capabilities.some(({ id }) => id === capability);
    while (!this.#beacons.values().some(offers)) {
      await this.#publish("NodeAdvertiseMessage", { did: this.#wire.did, beacon, ttlSeconds: 60 });
      await sleep(advertGapMs);
    }
  }

  /**
   * Runs one mission and returns the payloads up to its final frame, once the provider has freed
   * the stream. makeRequest turns the mission id into the request's payload.
   */
  async run(missionType, capability, makeRequest) {
    const bid = await this.#auction(missionType, capability);
    const { missionId } = bid;
    const assigned = this.#publish("MissionAssignMessage", { missionId, assignedProvider: bid.providerDid });
    const connection = await this.#node.dial(multiaddr(bid.providerMultiaddrs[0]));
    const stream = await connection.newStream(streamProtocol);
    const freed = once(stream, "close");

    const payloads = [];
    this.#send(stream, { case: "handshake", value: { fhsVersion: "0.1", beacon } });
    const frames = lengthPrefixed.decode(stream);
    while (!finalFrames.has(payloads.at(-1)?.case)) {
      const frame = await frames.next();
      if (frame.done) throw new Error(`the stream ended after ${payloads.map((payload) => payload.case)}`);
      const { sourcePeerId, payload } = this.#wire.open("Envelope", frame.value.subarray());
      if (sourcePeerId !== bid.providerDid) throw new Error(`a frame came from ${sourcePeerId}, not from the bidder`);
      if (payloads.push(payload) > 1) continue;
      if (payload.case !== "handshakeAck") throw new Error(`the handshake was answered with ${payload.case}`);
      this.#send(stream, makeRequest(missionId));
    }
    await Promise.all([assigned, freed]);
    return payloads;
  }

  // The first bid wins. An offer is repeated because a busy test machine can miss its deadline.
  async #auction(missionType, capability) {
    for (let attempt = 0; attempt < offerAttempts; attempt++) {
      const missionId = randomUUID();
      const firstBid = once(this.#events, missionId);
      await this.#publish("MissionOfferMessage", {
        missionId,
        missionType,
        requiredCapabilities: [capability],
        preferredModel: missionType === "chat" ? "auto" : "",
        bidDeadlineMs: BigInt(bidDeadlineMs),
      });
      const [bid] = await Promise.race([firstBid, sleep(bidDeadlineMs, [])]);
      if (bid) return bid;
    }
    throw new Error(`nobody bid for ${capability}`);
  }

  #publish(name, fields) {
    const bytes = this.#wire.seal(name, { ...fields, navigatorDid: this.#wire.did });
    return this.#node.services.pubsub.publish(topics[name], bytes, { allowPublishToZeroTopicPeers: true });
  }

  #send(stream, payload) {
    const envelope = { messageId: randomUUID(), sourcePeerId: this.#wire.did, version: "1", payload };
    stream.send(lengthPrefixed.encode.single(this.#wire.seal("Envelope", envelope)));
  }
}
