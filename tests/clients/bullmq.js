// BullMQ works through plain, retried, delayed and prioritised jobs, and a flow.
const assert = require("node:assert/strict");
const { FlowProducer, Queue, QueueEvents, Worker } = require("bullmq");

async function work(job) {
  if (job.name === "fail-twice") {
    assert.ok(job.attemptsMade >= 2, "not yet");
    return job.attemptsMade + 1;
  }
  if (job.name === "total") {
    return Object.values(await job.getChildrenValues()).reduce((sum, value) => sum + value);
  }
  return job.data.number ** 2;
}

async function main() {
  const options = { connection: { host: "127.0.0.1", port: Number(process.env.PORT) } };
  const [queue, events, flows] = [new Queue("jobs", options), new QueueEvents("jobs", options), new FlowProducer(options)];
  await events.waitUntilReady();
  const worker = new Worker("jobs", work, { ...options, concurrency: 3 });
  const square = (number, opts) => ({ name: "square", queueName: "jobs", data: { number }, opts });

  const jobs = await queue.addBulk([0, 1, 2, 3, 4].map((number) => square(number, { priority: 5 - number })));
  jobs.push(await queue.add("fail-twice", {}, { attempts: 3, backoff: { type: "fixed", delay: 100 } }));
  jobs.push(await queue.add("square", { number: 7 }, { delay: 500 }));
  jobs.push((await flows.add({ name: "total", queueName: "jobs", children: [square(2), square(3)] })).job);

  const results = await Promise.all(jobs.map((job) => job.waitUntilFinished(events, 30000)));
  assert.deepEqual(results, [0, 1, 4, 9, 16, 3, 49, 13]);
  assert.deepEqual(await queue.getJobCounts("completed", "failed"), { completed: 10, failed: 0 });
  await Promise.all([worker, events, flows, queue].map((part) => part.close()));
  console.log("done");
}

main();
