// The FHS messages as a TypeScript peer knows them, derived from fhsnode's own descriptors.
import { createFileRegistry, fromBinary, create } from "@bufbuild/protobuf";
import { FileDescriptorSetSchema, MessageOptionsSchema } from "@bufbuild/protobuf/wkt";

// fhsnode spells maps as repeated entries to keep their order. Other peers hold them in
// JavaScript objects, which reorder keys such as "10" and "9".
const mapEntries = new Set(["Field", "Property"]);

// Fields from this number up are fhsnode's additions, which other peers see as unknown fields.
const firstPrivateField = 1000;

/** Returns a function from a message's short name to its schema. */
export function loadSchema(descriptorSet) {
  const set = fromBinary(FileDescriptorSetSchema, descriptorSet);
  for (const message of set.file.flatMap((file) => file.messageType)) {
    message.field = message.field.filter((field) => field.number < firstPrivateField);
    if (mapEntries.has(message.name)) {
      message.options = create(MessageOptionsSchema, { mapEntry: true });
    }
  }
  const registry = createFileRegistry(set);
  const schema = (name) => registry.getMessage(`fhs.v1.${name}`);
  for (const field of [schema("DynamicObject").field.fields, schema("ToolInputSchema").field.properties]) {
    if (field.fieldKind !== "map") throw new Error(`${field} is not read as a map`);
  }
  return schema;
}

/** Turns a JSON value into a DynamicValue's initialiser. */
export function toDynamic(value) {
  const kind = (name, inner) => ({ kind: { case: name, value: inner } });
  if (typeof value === "boolean") return kind("booleanValue", value);
  if (typeof value === "string") return kind("stringValue", value);
  if (Number.isInteger(value)) return kind("integerValue", BigInt(value));
  if (typeof value === "number") return kind("numberValue", value);
  if (Array.isArray(value)) return kind("listValue", { values: value.map(toDynamic) });
  return kind("objectValue", { fields: mapValues(value, toDynamic) });
}

/** Turns a DynamicValue into a JSON value. */
export function fromDynamic({ kind }) {
  if (kind.case === "integerValue") return Number(kind.value);
  if (kind.case === "listValue") return kind.value.values.map(fromDynamic);
  if (kind.case === "objectValue") return mapValues(kind.value.fields, fromDynamic);
  return kind.value;
}

function mapValues(object, convert) {
  return Object.fromEntries(Object.entries(object).map(([key, value]) => [key, convert(value)]));
}
