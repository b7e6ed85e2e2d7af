// ioredis with its defaults: data, a transaction, a script, pub/sub and WAIT.
const assert = require("node:assert/strict");
const { once } = require("node:events");
const Redis = require("ioredis");

async function main() {
  const client = new Redis(Number(process.env.PORT));
  assert.equal(await client.hset("user", { name: "Ada", visits: 1 }), 2);
  const replies = await client.multi().hincrby("user", "visits", 1).sadd("seen", "Ada").exec();
  assert.deepEqual(replies, [[null, 2], [null, 1]]);

  client.defineCommand("double", { numberOfKeys: 1, lua: "return redis.call('incrby', KEYS[1], ARGV[1] * 2)" });
  assert.equal(await client.double("count", 21), 42);
  assert.equal(await client.wait(1, 0), 1);

  const listener = client.duplicate();
  await listener.subscribe("news");
  const heard = once(listener, "message");
  assert.equal(await client.publish("news", "hello"), 1);
  assert.deepEqual(await heard, ["news", "hello"]);
  await Promise.all([client.quit(), listener.quit()]);
  console.log("done");
}

main();
