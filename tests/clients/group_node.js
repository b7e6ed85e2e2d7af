// ioredis or node-redis counts on a group's primary, and hears each count on a connection that only listens.
const assert = require("node:assert/strict");
const { setTimeout: sleep } = require("node:timers/promises");
const { name, members, sentinelPassword, goesOn, noteProgress, noteError, finish } = require("./group");

const library = process.env.LIBRARY;

const connectors = {
  async ioredis() {
    const Redis = require("ioredis");
    const client = new Redis({ name, sentinels: members, sentinelPassword });
    client.on("error", (error) => noteError("event", error));
    const listen = (channel, hear) => client.on("message", hear).subscribe(channel);
    return { client, listen, close: () => client.disconnect() };
  },
  async "node-redis"() {
    const client = require("redis").createSentinel({
      name,
      sentinelRootNodes: members,
      sentinelClientOptions: { password: sentinelPassword },
    });
    client.on("error", (error) => noteError("event", error));
    await client.connect();
    return { client, listen: (channel, hear) => client.subscribe(channel, hear), close: () => client.destroy() };
  },
};

async function main() {
  const [writer, listener] = [await connectors[library](), await connectors[library]()];
  await listener.listen(library, noteProgress);
  let last = 0;
  while (goesOn()) {
    let count;
    try {
      count = await writer.client.incr(library);
      await writer.client.publish(library, String(count));
    } catch (error) {
      noteError("command", error);
    }
    if (count !== undefined) {
      assert.ok(count > last, `${count} came after ${last}`);
      last = count;
    }
    await sleep(5);
  }
  await Promise.all([writer.close(), listener.close()]);
  finish(`${library} counted to ${last}`);
}

main();
