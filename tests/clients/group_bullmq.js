// BullMQ works off every job that it was told it had added, whatever happens to the group's primary.
const assert = require("node:assert/strict");
const { setTimeout: sleep } = require("node:timers/promises");
const { Queue, Worker } = require("bullmq");
const { Cluster } = require("ioredis");
const { name, members, goesOn, noteProgress, noteError, finish } = require("./group");

async function main() {
  const connection = process.env.LIBRARY === "cluster" ? new Cluster(members) : { name, sentinels: members };
  const [accepted, worked] = [new Map(), []];
  const work = async (job) => {
    worked.push(job.data.number);
    noteProgress();
    await sleep(2);
  };
  const queue = new Queue("{jobs}", { connection });
  // A job that was taken as the primary died comes back once its lock has run out, by default after 30 to 60 s.
  const worker = new Worker("{jobs}", work, { connection, lockDuration: 5000, stalledInterval: 1000 });
  [queue, worker].forEach((part) => part.on("error", (error) => noteError("event", error)));

  for (let number = 0; goesOn(); number++) {
    try {
      accepted.set(number, (await queue.add("job", { number })).id);
    } catch (error) {
      noteError("add", error);
    }
    await sleep(10);
  }

  while ((await queue.getJobCountByTypes("waiting", "active")) > 0) {
    await sleep(50);
  }
  const completed = new Set(await queue.getRanges(["completed"], 0, -1));
  const ran = new Set(worked);
  for (const [number, id] of accepted) {
    const job = completed.has(id) ? null : await queue.getJob(id);
    const state = completed.has(id) ? "completed" : await job?.getState();
    assert.ok(ran.has(number) && ["completed", "failed"].includes(state), `job ${number} is ${state}, ran ${ran.has(number)}: ${job?.failedReason}`);
    // BullMQ takes an error reply to its note of success for a failure of the job.
    if (job) noteError("ran, and is marked failed", job.failedReason);
  }
  await Promise.all([worker.close(), queue.close()]);
  connection.disconnect?.();
  finish(`BullMQ added ${accepted.size} jobs, lost none, and repeated ${worked.length - ran.size}`);
}

main();
