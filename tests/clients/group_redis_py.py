"""redis-py counts on a group's primary, which it finds through the members, or through a proxy at PROXY."""

import os
import re
import time
from collections import Counter
from pathlib import Path

import redis

if "PROXY" in os.environ:
    key, primary, replica = "haproxy", redis.Redis(port=int(os.environ["PROXY"])), None
else:
    members = [("127.0.0.1", int(port)) for port in os.environ["MEMBERS"].split()]
    login = {"password": os.environ.get("SENTINEL_PASSWORD")}
    sentinel = redis.Sentinel(members, sentinel_kwargs=login)
    group = os.environ["GROUP"]
    key, primary, replica = "redis-py", sentinel.master_for(group), sentinel.slave_for(group)

last, errors = 0, Counter()
with open("progress", "ab", buffering=0) as progress:
    while not Path("stop").exists():
        try:
            count = primary.incr(key)
        except redis.RedisError as error:
            errors[re.sub(r"\d+", "N", f"{type(error).__name__}: {error}")[:100]] += 1
        else:
            assert count > last, f"{count} came after {last}"
            last = count
            progress.write(b"\n")
        time.sleep(0.005)

if replica:
    assert replica.role()[0] == b"slave"
    while int(replica.get(key)) < last:
        time.sleep(0.01)
for text, times in errors.items():
    print(f"{times} x {text}")
print(f"{key} counted to {last}\ndone")
