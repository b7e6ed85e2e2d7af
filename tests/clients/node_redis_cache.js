// node-redis with its cache on: it reads once, and again after each kind of change.
const assert = require("node:assert");
const { setTimeout: sleep } = require("node:timers/promises");
const { createClient } = require("redis");

async function main() {
  const socket = { host: "127.0.0.1", port: Number(process.env.PORT) };
  const cached = await createClient({ socket, RESP: 3, clientSideCache: {} }).connect();
  const other = await createClient({ socket }).connect();
  const awaitValue = async (expected) => {
    for (let tries = 0; (await cached.get("greeting")) !== expected; tries++) {
      assert(tries < 3000, `it never reads ${expected}`);
      await sleep(10);
    }
  };
  await other.set("greeting", "hello");
  for (let i = 0; i < 50; i++) assert.equal(await cached.get("greeting"), "hello");
  assert.match(await other.info("commandstats"), /cmdstat_get:calls=1,/);
  await other.set("greeting", "goodbye");
  await awaitValue("goodbye");
  await other.flushAll();
  await awaitValue(null);
  await Promise.all([cached.close(), other.close()]);
  console.log("done");
}

main();
