// ioredis's Cluster, or node-redis's createCluster, counts in keys all over a cluster, alone and in transactions.

const assert = require("node:assert/strict");
const { setTimeout: sleep } = require("node:timers/promises");
const { Cluster } = require("ioredis");
const { createCluster } = require("redis");
const { members, goesOn, noteProgress, noteError, finish } = require("./group");

const library = process.env.LIBRARY;

async function connect() {
  const client = library === "ioredis" ? new Cluster(members) : createCluster({ rootNodes: members.map((socket) => ({ socket })) });
  client.on("error", (error) => noteError("event", error));
  return library === "ioredis" ? client : client.connect().then(() => client);
}

async function inTransaction(client, key) {
  const replies = await client.multi().incr(key).get(key).exec();
  return library === "ioredis" ? replies[0][1] : replies[0];
}

async function main() {
  const client = await connect();
  const counts = new Map(Array.from({ length: 8 }, (_, number) => [`${library}:${number}`, 0]));
  for (let round = 0; goesOn(); round++) {
    try {
      for (const [key, last] of counts) {
        const count = await (round % 2 ? inTransaction(client, key) : client.incr(key));
        assert.ok(count > last, `${count} came after ${last}`);
        counts.set(key, count);
      }
      noteProgress();
    } catch (error) {
      if (error instanceof assert.AssertionError) throw error;
      noteError("write", error);
    }
    await sleep(5);
  }
  for (const [key, count] of counts) {
    assert.ok(Number(await client.get(key)) >= count);
  }
  finish(`${library} counted to ${[...counts.values()].reduce((sum, count) => sum + count)}`);
  process.exit(0);
}

main();
