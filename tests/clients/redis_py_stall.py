"""One RPUSH through a stall, with redis-py's own timeout and retries. SIGUSR1 says that the stall has begun."""

import os
import signal
import time

import redis

client = redis.Redis(port=int(os.environ["PORT"]))
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
print("ready", flush=True)
signal.sigwait([signal.SIGUSR1])

connections = client.info("stats")["total_connections_received"]
began = time.monotonic()
client.rpush("jobs", "job")
assert time.monotonic() - began > 10
assert client.info("stats")["total_connections_received"] >= connections + 2, "it has not retried"
assert client.lrange("jobs", 0, -1) == [b"job", b"job"]
print("done")
