"""redis-py's RedisCluster, or valkey-glide, counts in keys all over a cluster while `tests/server/cluster` disturbs it."""

import os
import re
import time
from collections import Counter
from pathlib import Path

import glide_sync
import redis

library = os.environ["LIBRARY"]
port = int(os.environ["MEMBERS"].split()[0])
if library == "glide":
    settings = glide_sync.GlideClusterClientConfiguration([glide_sync.NodeAddress("127.0.0.1", port)])
    client = glide_sync.GlideClusterClient.create(settings)
else:
    client = redis.RedisCluster(host="127.0.0.1", port=port)

counts = {f"{library}:{number}": 0 for number in range(8)}
errors = Counter()
with open("progress", "ab", buffering=0) as progress:
    while not Path("stop").exists():
        try:
            for key, last in counts.items():
                counts[key] = client.incr(key)
                assert counts[key] > last, f"{counts[key]} came after {last}"
        except (redis.RedisError, redis.exceptions.RedisClusterException, glide_sync.GlideError) as error:
            errors[re.sub(r"\d+", "N", f"{type(error).__name__}: {error}")[:100]] += 1
        else:
            progress.write(b"\n")
        time.sleep(0.005)

keys = list(counts)
stored = client.mget(keys) if library == "glide" else client.mget_nonatomic(keys)
assert all(int(value) >= count for value, count in zip(stored, counts.values()))
for text, times in errors.items():
    print(f"{times} x {text}")
print(f"{library} counted to {sum(counts.values())}\ndone")
