// BullMQ finds its server through Sentinel, and works off every job that it was told it had added,
// although the primary is killed meanwhile.
const assert = require("node:assert/strict");
const { setTimeout: sleep } = require("node:timers/promises");
const { Queue, Worker } = require("bullmq");

const JOBS_ON_EACH_PRIMARY = 50;

async function main() {
  const sentinels = process.env.SENTINELS.split(" ").map((port) => ({ host: "127.0.0.1", port: Number(port) }));
  const connection = { name: "main", sentinels };
  const [accepted, worked] = [[], new Set()];
  const work = async (job) => {
    worked.add(job.data.number);
    await sleep(20);
  };
  const queue = new Queue("jobs", { connection });
  // A job that was taken as the primary died comes back once its lock has run out.
  const worker = new Worker("jobs", work, { connection, lockDuration: 2000, stalledInterval: 1000, maxStalledCount: 9 });
  [queue, worker].forEach((part) => part.on("error", (error) => console.log(`error: ${error.message}`)));

  let last = Infinity;
  queue.on("error", () => (last = Math.min(last, accepted.length + JOBS_ON_EACH_PRIMARY)));
  for (let number = 0; accepted.length < last; number++) {
    try {
      await queue.add("job", { number }, { jobId: `job-${number}` });
      if (accepted.push(number) === JOBS_ON_EACH_PRIMARY) {
        console.log("under way");
      }
    } catch (error) {
      assert.match(error.message, /NOREPLICAS|max retries/);
    }
    await sleep(10);
  }

  while ((await queue.getJobCountByTypes("waiting", "active")) > 0) {
    await sleep(100);
  }
  for (const number of accepted) {
    assert.equal(await queue.getJobState(`job-${number}`), "completed", `job ${number}`);
    assert.ok(worked.has(number), `job ${number}`);
  }
  await Promise.all([worker.close(), queue.close()]);
  console.log("done");
}

main();
