"""Celery works through plain, retried and delayed tasks and a chord, with the server as broker and backend."""

import os

from celery import Celery, chord
from celery.contrib.testing.worker import start_worker

address = f"redis://127.0.0.1:{os.environ['PORT']}"
app = Celery("jobs", broker=f"{address}/0", backend=f"{address}/1")


@app.task
def square(number):
    return number * number


@app.task
def total(numbers):
    return sum(numbers)


@app.task(bind=True, max_retries=2)
def fail_twice(self):
    if self.request.retries < 2:
        raise self.retry(countdown=0.2)
    return self.request.retries + 1


with start_worker(app, perform_ping_check=False, shutdown_timeout=30):
    results = [square.delay(number) for number in range(5)]
    results.append(fail_twice.delay())
    results.append(square.apply_async((7,), countdown=1))
    results.append(chord(square.s(number) for number in range(4))(total.s()))
    assert [result.get(timeout=30) for result in results] == [0, 1, 4, 9, 16, 3, 49, 14]
    del results
print("done")
