// The shared suite. Here every message is also held to the server's own JSON Schema.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import Ajv from "ajv/dist/2020.js";
import { connect, eventually, scene } from "./support.js";

const { steps } = JSON.parse(readFileSync(new URL("../../suite.json", import.meta.url), "utf8"));
const schema = JSON.parse(execFileSync("holdpen", ["serve", "--schema"]));
const ajv = new Ajv({ strict: false, validateFormats: false }).addSchema(schema, "rpc");

function conforms(pointer, value) {
  assert.ok(ajv.validate(`rpc#/${pointer}`, value), `${pointer}: ${ajv.errorsText()}`);
}

function matches(value, wanted) {
  if (typeof wanted === "string" && wanted.startsWith("~")) return new RegExp(wanted.slice(1)).test(value);
  if (wanted === null || typeof wanted !== "object") return value === wanted;
  if (Array.isArray(wanted) && value?.length !== wanted.length) return false;
  return Object.entries(wanted).every(([key, part]) => matches(value?.[key], part));
}

for (const transport of ["stdio", "socket", "http", "ws"]) {
  test(`the shared suite over ${transport}`, async (t) => {
    const place = scene();
    const client = await connect(t, transport, place);
    const kept = { outside: place.outside };
    const heard = [];
    for (const event of transport === "http" ? [] : Object.keys(schema.notifications)) {
      await client.on(event, (params) => heard.push({ event, params }));
    }
    const invoke = async (name, params) => {
      const result = await client.invoke(`sandbox:${name}`, params);
      conforms(`methods/sandbox:${name}/params`, params ?? {});
      conforms(`methods/sandbox:${name}/result`, result);
      return result;
    };
    for (const written of steps) {
      const text = JSON.stringify(written).replace(/\$\{(.*?)\}/g, (_, path) =>
        path.split(".").reduce((value, key) => value[key], kept),
      );
      const step = JSON.parse(text);
      if (step.heard) {
        if (transport !== "http")
          await eventually(() => heard.some((one) => matches(one, { event: step.heard, params: step.is })));
      } else if (step.fails) {
        await assert.rejects(invoke(step.call, step.with), { code: step.fails }, text);
      } else if (step.later) {
        kept[step.later] = invoke(step.call, step.with);
      } else {
        let result = await (kept[step.await] ?? invoke(step.call ?? step.until, step.with));
        if (step.until) {
          await eventually(async () => {
            result = await invoke(step.until, step.with);
            return matches(result, step.is);
          });
        }
        assert.ok(!("is" in step) || matches(result, step.is), `${text}\ngave ${JSON.stringify(result)}`);
        if (step.keep) kept[step.keep] = result;
      }
    }
    for (const { event, params } of heard) conforms(`notifications/${event}`, params);
  });
}
