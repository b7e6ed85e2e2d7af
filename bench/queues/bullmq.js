// Adds JOBS jobs, fifty at a time, while a worker does as many at once. Prints the seconds until the last has completed.
const { Queue, Worker } = require("bullmq");

const connection = { host: "127.0.0.1", port: Number(process.env.PORT) };
const jobs = Number(process.env.JOBS);
const concurrency = 50;

async function main() {
  const queue = new Queue("bench", { connection });
  const worker = new Worker("bench", async (job) => job.data.number, { connection, concurrency });
  await Promise.all([queue.waitUntilReady(), worker.waitUntilReady()]);
  let [added, completed] = [0, 0];
  const finished = new Promise((resolve, reject) => {
    worker.on("completed", () => ++completed === jobs && resolve());
    worker.on("failed", (_, error) => reject(error));
    worker.on("error", reject);
  });
  const produce = async () => {
    while (added < jobs) await queue.add("mail", { number: added++ });
  };
  const began = performance.now();
  await Promise.all([finished, ...Array.from({ length: concurrency }, produce)]);
  console.log((performance.now() - began) / 1000);
  await Promise.all([worker.close(), queue.close()]);
}

main();
