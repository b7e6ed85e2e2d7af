// ioredis over TLS 1.2 with a client certificate: data and pub/sub.
const assert = require("node:assert/strict");
const { once } = require("node:events");
const { readFileSync } = require("node:fs");
const Redis = require("ioredis");

async function main() {
  const [ca, cert, key] = ["ca.crt", "client.crt", "client.key"].map((file) =>
    readFileSync(`${process.env.CERTIFICATES}/${file}`),
  );
  const client = new Redis({ port: Number(process.env.PORT), tls: { ca, cert, key, maxVersion: "TLSv1.2" } });
  assert.equal(await client.incr("visits"), 1);

  const listener = client.duplicate();
  await listener.subscribe("news");
  const heard = once(listener, "message");
  assert.equal(await client.publish("news", "hello"), 1);
  assert.deepEqual(await heard, ["news", "hello"]);
  await Promise.all([client.quit(), listener.quit()]);
  console.log("done");
}

main();
