// Signing and verifying. Every check runs over this peer's own re-encoding of what it decoded,
// never over the bytes as they arrived: that is what TypeScript peers do.
import { createHash } from "node:crypto";
import { create, fromBinary, toBinary } from "@bufbuild/protobuf";
import { publicKeyFromRaw } from "@libp2p/crypto/keys";
import { base58btc } from "multiformats/bases/base58";

const didPrefix = "did:key:";
const ed25519Codec = [0xed, 0x01];

export class Wire {
  #schema;
  #key;

  constructor(schema, privateKey) {
    this.#schema = schema;
    this.#key = privateKey;
    this.did = didPrefix + base58btc.encode(Uint8Array.of(...ed25519Codec, ...privateKey.publicKey.raw));
  }

  /** Builds, stamps, signs and encodes a message. */
  seal(name, fields) {
    const message = create(this.#schema(name), { ...fields, timestamp: BigInt(Date.now()) });
    message.signature = this.#key.sign(this.#claim(name, message).text);
    return toBinary(this.#schema(name), message);
  }

  /** Decodes a message, and throws unless its signature holds. */
  open(name, bytes) {
    const message = fromBinary(this.#schema(name), bytes);
    const { signer, text } = this.#claim(name, message);
    const key = publicKeyFromRaw(base58btc.decode(signer.slice(didPrefix.length)).subarray(ed25519Codec.length));
    if (!key.verify(text, message.signature)) {
      throw new Error(`the signature of ${name} ${message.payload?.case ?? ""} fails once re-encoded: ${Buffer.from(bytes).toString("hex")}`);
    }
    return message;
  }

  #claim(name, m) {
    const claim = (signer, ...parts) => ({ signer, text: Buffer.from(parts.join(":")) });
    switch (name) {
      case "Envelope": {
        const inner = toBinary(this.#schema(name).field[m.payload.case].message, m.payload.value);
        return claim(m.sourcePeerId, m.messageId, m.sourcePeerId, m.destPeerId, m.timestamp, Buffer.from(inner).toString("hex"));
      }
      case "NodeAdvertiseMessage": {
        const digest = createHash("sha256").update(toBinary(this.#schema("Beacon"), m.beacon)).digest("hex");
        return claim(m.did, m.did, digest, m.timestamp, m.ttlSeconds);
      }
      case "MissionOfferMessage":
        return claim(m.navigatorDid, m.missionId, m.navigatorDid, m.missionType, m.bidDeadlineMs, m.timestamp);
      case "MissionBidMessage":
        return claim(m.providerDid, m.missionId, m.providerDid, m.offeredCapabilities.toSorted().join(","), m.timestamp);
      case "MissionAssignMessage":
        return claim(m.navigatorDid, m.missionId, m.navigatorDid, m.assignedProvider, m.timestamp);
      case "ReputationUpdateMessage":
        return claim(m.navigatorDid, m.missionId, m.providerDid, m.navigatorDid, m.success, m.timestamp);
      default:
        throw new Error(`${name} is not a signed message`);
    }
  }
}
