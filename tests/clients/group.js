// What the scripts that run against a group share. `tests/server/group_clients.rs` makes the faults meanwhile.
const fs = require("node:fs");

const errors = new Map();

module.exports = {
  name: process.env.GROUP,
  members: process.env.MEMBERS.split(" ").map((port) => ({ host: "127.0.0.1", port: Number(port) })),
  sentinelPassword: process.env.SENTINEL_PASSWORD,

  goesOn: () => !fs.existsSync("stop"),
  noteProgress: () => fs.appendFileSync("progress", "\n"),
  noteError(where, error) {
    const text = `${where}: ${error.message ?? error}`.replace(/\d+/g, "N");
    errors.set(text, (errors.get(text) ?? 0) + 1);
  },
  finish(summary) {
    errors.forEach((count, text) => console.log(`${count} x ${text}`));
    console.log(`${summary}\ndone`);
  },
};
