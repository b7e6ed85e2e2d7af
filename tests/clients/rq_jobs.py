"""RQ works through plain, retried, delayed and dependent jobs."""

import os
import time
from datetime import timedelta

import redis
from rq import Queue, Retry, Worker
from rq.scheduler import RQScheduler

client = redis.Redis(port=int(os.environ["PORT"]))


def square(number):
    return number * number


def fail_twice():
    attempt = client.incr("attempts")
    if attempt < 3:
        raise RuntimeError("not yet")
    return attempt


def main():
    queue = Queue(connection=client)
    jobs = [queue.enqueue("rq_jobs.square", number) for number in range(5)]
    jobs.append(queue.enqueue("rq_jobs.fail_twice", retry=Retry(max=2, interval=[0, 1])))
    jobs.append(queue.enqueue_in(timedelta(seconds=1), "rq_jobs.square", 7))
    jobs.append(queue.enqueue("rq_jobs.square", 8, depends_on=jobs[-1]))
    scheduler = RQScheduler([queue], connection=client)
    scheduler.acquire_locks()
    while not all(job.is_finished for job in jobs):
        scheduler.enqueue_scheduled_jobs()
        Worker([queue], connection=client).work(burst=True, logging_level="CRITICAL")
        time.sleep(0.2)
    assert [job.return_value(refresh=True) for job in jobs] == [0, 1, 4, 9, 16, 3, 49, 64]
    print("done")


if __name__ == "__main__":
    main()
