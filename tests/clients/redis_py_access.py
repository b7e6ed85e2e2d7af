"""redis-py as an administrator and as a restricted user, and its parsers on the server's reports."""

import os

import redis
from redis.exceptions import AuthenticationError, NoPermissionError

PORT = int(os.environ["PORT"])


def raises(error, action):
    try:
        action()
    except error:
        return True
    return False


admin = redis.Redis(port=PORT, decode_responses=True)
admin.acl_setuser("ann", enabled=True, passwords=["+sesame"], categories=["+@string"], keys=["ann:*"])
assert admin.acl_getuser("ann")["keys"] == ["~ann:*"]
for protocol in (2, 3):
    ann = redis.Redis(port=PORT, username="ann", password="sesame", protocol=protocol)
    assert ann.incr("ann:visits") == protocol - 1
    assert raises(NoPermissionError, lambda ann=ann: ann.get("bob:visits"))
    assert raises(AuthenticationError, redis.Redis(port=PORT, username="ann", password="no", protocol=protocol).ping)
assert {"key", "auth"} <= {entry["reason"] for entry in admin.acl_log()}
assert "ann" in {client["user"] for client in admin.client_list()}

admin.config_set("slowlog-log-slower-than", 0)
with admin.monitor() as monitor:
    ann.set("ann:name", "Ann Lee")
    assert next(seen for seen in monitor.listen() if "ann:" in seen["command"])["command"] == "set ann:name Ann Lee"
assert any("ann:name" in str(entry["command"]) for entry in admin.slowlog_get())
assert admin.info("commandstats")["cmdstat_get"]["rejected_calls"] == 2
assert admin.info("latencystats")["latency_percentiles_usec_set"]["p50"] > 0
assert admin.memory_stats()["keys.count"] == 2
print("done")
