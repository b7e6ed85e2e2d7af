//! What rules can name. That is all of Redis 8.8 and Valkey 9.1, so that their users' files load whichever commands we lack.

#[rustfmt::skip]
pub const CATEGORIES: [&str; 21] = [
    "keyspace", "read", "write", "set", "sortedset", "list", "hash", "string", "bitmap", "hyperloglog", "geo",
    "stream", "pubsub", "admin", "fast", "slow", "blocking", "dangerous", "connection", "transaction",
    "scripting",
];

const COMMANDS: &str = "
    append asking auth bgrewriteaof bgsave bitcount bitfield bitfield_ro bitop bitpos blmove blmpop blpop
    brpop brpoplpush bzmpop bzpopmax bzpopmin copy dbsize debug decr decrby del discard dump echo eval
    eval_ro evalsha evalsha_ro exec exists expire expireat expiretime failover fcall fcall_ro flushall
    flushdb geoadd geodist geohash geopos georadius georadius_ro georadiusbymember georadiusbymember_ro
    geosearch geosearchstore get getbit getdel getex getrange getset hdel hello hexists hget hgetall hincrby
    hincrbyfloat hkeys hlen hmget hmset hrandfield hscan hset hsetnx hstrlen hvals incr incrby incrbyfloat
    info keys lastsave lcs lindex linsert llen lmove lmpop lolwut lpop lpos lpush lpushx lrange lrem lset
    ltrim mget migrate monitor move mset msetnx multi persist pexpire pexpireat pexpiretime pfadd pfcount
    pfdebug pfmerge pfselftest ping psetex psubscribe psync pttl publish punsubscribe quit randomkey
    readonly readwrite rename renamenx replconf replicaof reset restore restore-asking role rpop rpoplpush
    rpush rpushx sadd save scan scard sdiff sdiffstore select set setbit setex setnx setrange shutdown
    sinter sintercard sinterstore sismember slaveof smembers smismember smove sort sort_ro spop spublish
    srandmember srem sscan ssubscribe strlen subscribe substr sunion sunionstore sunsubscribe swapdb sync
    time touch ttl type unlink unsubscribe unwatch wait waitaof watch xack xadd xautoclaim xclaim xdel xlen
    xpending xrange xread xreadgroup xrevrange xsetid xtrim zadd zcard zcount zdiff zdiffstore zincrby
    zinter zintercard zinterstore zlexcount zmpop zmscore zpopmax zpopmin zrandmember zrange zrangebylex
    zrangebyscore zrangestore zrank zrem zremrangebylex zremrangebyrank zremrangebyscore zrevrange
    zrevrangebylex zrevrangebyscore zrevrank zscan zscore zunion zunionstore

    arcount ardel ardelrange arget argetrange argrep arinfo arinsert arlastitems arlen armget armset arnext
    arop arring arscan arseek arset clusterscan delex delifeq digest hexpire hexpireat hexpiretime hgetdel
    hgetex hpersist hpexpire hpexpireat hpexpiretime hpttl hsetex httl increx msetex trimslots vadd vcard vdim
    vemb vgetattr vinfo vismember vlinks vrandmember vrange vrem vsetattr vsim xackdel xcfgset xdelex
    xidmprecord xnack";

/// Of Redis 8 and the modules that come with it. None of our commands is in one.
const EMPTY_CATEGORIES: &str = "array bloom cms cuckoo json search tdigest timeseries topk";
/// What the commands of those modules start with, before a dot.
const MODULES: &str = "_ft bf cf cms ft json search tdigest timeseries topk ts";

#[rustfmt::skip]
const FAMILIES: &[(&str, &str)] = &[
    ("acl", "cat deluser dryrun genpass getuser help list load log save setuser users whoami"),
    ("client", "caching capa getname getredir help id import-source info kill list no-evict no-touch pause
        reply setinfo setname tracking trackinginfo unblock unpause"),
    ("cluster", "addslots addslotsrange bumpepoch count-failure-reports countkeysinslot delslots
        delslotsrange failover flushslots forget getkeysinslot help info keyslot links meet myid
        myshardid nodes replicas replicate reset saveconfig set-config-epoch setslot shards
        slaves slots cancelslotmigrations flushslot getslotmigrations migrateslots migration slot-stats
        syncslots rebalance drain import takeslots"),
    ("command", "count docs getkeys getkeysandflags help info list"),
    ("commandlog", "get help len reset"),
    ("config", "get help resetstat rewrite set"),
    ("function", "delete dump flush help kill list load restore stats"),
    ("group", "forget help join promote status"),
    ("hotkeys", "get help reset start stop"),
    ("latency", "doctor graph help histogram history latest reset"),
    ("memory", "doctor help malloc-stats purge stats usage"),
    ("module", "help list load loadex unload"),
    ("object", "encoding freq help idletime refcount"),
    ("pubsub", "channels help numpat numsub shardchannels shardnumsub"),
    ("script", "debug exists flush help kill load show"),
    ("sentinel", "ckquorum config failover flushconfig get-master-addr-by-name get-primary-addr-by-name help
        is-master-down-by-addr master masters monitor myid primaries primary remove replicas reset sentinels set
        slaves"),
    ("slowlog", "get help len reset"),
    ("xgroup", "create createconsumer delconsumer destroy help setid"),
    ("xinfo", "consumers groups help stream"),
];

/// Its place in `CATEGORIES`.
pub fn category(name: &[u8]) -> Option<usize> {
    CATEGORIES.iter().position(|known| known.as_bytes().eq_ignore_ascii_case(name))
}

fn find(names: &'static str, name: &[u8]) -> Option<&'static str> {
    names.split_ascii_whitespace().find(|known| known.as_bytes().eq_ignore_ascii_case(name))
}

pub fn command(name: &[u8]) -> Option<&'static str> {
    find(COMMANDS, name).or_else(|| FAMILIES.iter().find_map(|(family, _)| find(family, name)))
}

pub fn is_empty_category(name: &[u8]) -> bool {
    find(EMPTY_CATEGORIES, name).is_some()
}

pub fn is_of_module(command: &[u8]) -> bool {
    memchr::memchr(b'.', command)
        .is_some_and(|dot| dot + 1 < command.len() && find(MODULES, &command[..dot]).is_some())
}

pub fn is_command(name: &[u8]) -> bool {
    command(name).is_some() || is_of_module(name)
}

pub fn has_subcommands(command: &str) -> bool {
    FAMILIES.iter().any(|(family, _)| *family == command)
}

pub fn subcommand(command: &str, name: &[u8]) -> Option<&'static str> {
    find(FAMILIES.iter().find(|(family, _)| *family == command)?.1, name)
}
