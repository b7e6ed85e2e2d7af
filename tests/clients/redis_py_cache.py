"""redis-py with its cache on: it reads once, and again after each kind of change."""

import os
import time

import redis
from redis.cache import CacheConfig

port = int(os.environ["PORT"])
cached = redis.Redis(port=port, protocol=3, cache_config=CacheConfig())
other = redis.Redis(port=port)


def await_value(read, expected):
    deadline = time.monotonic() + 30
    while read() != expected:
        assert time.monotonic() < deadline, expected


other.set("greeting", "hello")
assert [cached.get("greeting") for _ in range(50)] == [b"hello"] * 50
assert other.info("commandstats")["cmdstat_get"]["calls"] == 1
other.set("greeting", "goodbye")
await_value(lambda: cached.get("greeting"), b"goodbye")
other.hset("session", mapping={"user": "ada", "token": "t"})
assert other.hexpire("session", 1, "token") == [1]
await_value(lambda: cached.hgetall("session"), {b"user": b"ada"})
other.flushall()
await_value(lambda: cached.get("greeting"), None)
print("done")
