"""redis-py with its defaults: data, a pipeline, a lock, pub/sub and WAIT."""

import os

import redis

client = redis.Redis(port=int(os.environ["PORT"]))
assert client.hset("user", mapping={"name": "Ada", "visits": 1}) == 2
assert client.pipeline().hincrby("user", "visits").zadd("rank", {"Ada": 1.5}).execute() == [2, 1]
assert client.zscore("rank", "Ada") == 1.5

with client.lock("lock", timeout=100):
    assert client.wait(1, 0) == 1
    assert not client.lock("lock").acquire(blocking=False)
assert not client.exists("lock")

listener = client.pubsub()
listener.subscribe("news")
assert listener.get_message(timeout=30)["type"] == "subscribe"
assert client.publish("news", "hello") == 1
assert listener.get_message(timeout=30)["data"] == b"hello"
print("done")
