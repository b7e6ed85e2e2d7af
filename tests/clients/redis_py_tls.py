"""redis-py over TLS with a client certificate: a value of many records, and a pipeline written before it is read."""

import os

import redis

files = os.environ["CERTIFICATES"]
client = redis.Redis(
    port=int(os.environ["PORT"]),
    ssl=True,
    ssl_ca_certs=f"{files}/ca.crt",
    ssl_certfile=f"{files}/client.crt",
    ssl_keyfile=f"{files}/client.key",
)
value = os.urandom(20_000_000)
assert client.set("large", value) and client.get("large") == value

pipeline = client.pipeline(transaction=False)
for start in range(5000):
    pipeline.getrange("large", start, start + 4999)
assert pipeline.execute() == [value[start : start + 5000] for start in range(5000)]
print("done")
