//! Lua scripts and functions: against Redis, across shards, on replicas, when they run away, and in their sandbox.

use std::thread;

use crate::support::*;

fn eval(script: &str) -> [&str; 3] {
    ["EVAL", script, "0"]
}

fn library(name: &str, body: &str) -> String {
    format!("#!lua name={name}\n{body}")
}

/// Each request goes to Redis and to us, in RESP2 and then in RESP3.
fn compare_with_redis(requests: &[Request]) {
    let (redis, server) = (Server::redis(), Server::start(2));
    let mut differences = String::new();
    for hello in ["HELLO 2", "HELLO 3"] {
        let mut clients = [redis.client(), server.client()];
        for client in &mut clients {
            client.pipeline([hello, "FLUSHALL", "FUNCTION FLUSH", "SCRIPT FLUSH", "CONFIG RESETSTAT"]);
        }
        for request in requests {
            let [theirs, ours] = clients.each_mut().map(|client| client.call(request.clone()));
            if theirs != ours {
                differences += &format!("{hello}: {request}\n  Redis:   {theirs}\n  Quorate: {ours}\n");
            }
        }
    }
    assert!(differences.is_empty(), "\n{differences}");
}

fn compare_scripts(lines: &str) {
    let run = |script: &str| ["EVAL", &script.replace('¶', "\n"), "2", "k1", "k2", "a1", "7"].into();
    compare_with_redis(&lines.lines().map(str::trim).map(run).collect::<Vec<Request>>());
}

/// One script to a line, where `¶` is a line break.
const CONVERSIONS: &str = r#"
    return {KEYS, ARGV, 1, 2.9, -2.9, 'a\0b', true, false, {}, {{1}}, nil, 5}
    return true
    return false
    return _G
    return {ok='fine\r\nreally'}
    return {1, {err='MY error'}, {ok='yes'}, {err=1}, type, cjson.null}
    return {err='bare'}
    return {{double=1.5}, {double=1/0}, {big_number='12\r\n3'}, {map={a={1}}}, {set={a=1}}, {double='x'}}
    return {{verbatim_string={format='txt', string='hi'}}, {verbatim_string={string='hi'}}}
    redis.setresp(3) return {true, false}
    return setmetatable({}, {__index=function() error('x') end})
    return {redis.call('set', KEYS[1], ARGV[1]), redis.call('get', KEYS[1]), redis.call('get', 'no') == false}
    redis.call('hset', 'h', 'f', 'v') return {redis.call('hgetall', 'h'), redis.call('mget', 'k1', 'no')}
    redis.setresp(3) return {redis.call('hgetall', 'h').map.f, redis.call('hgetall', 'h'), type(redis.call('get', 'no'))}
    redis.setresp(3) redis.call('sadd', 's', 'm') return {redis.call('smembers', 's').set.m, redis.call('smembers', 's')}
    redis.setresp(3) local text = redis.call('info', 'cluster') return {text.verbatim_string.format, text}
    return {redis.call('blpop', 'no', 0), redis.call('wait', 1, 0), redis.call('ping').ok}
    redis.call('set', 'big', string.rep('x', 100000)) return #redis.call('mget', 'big', 'big')[2]
    local r = {} for i, n in ipairs{1e8, 1e17, 2^53 + 2, 2^62, 2^63, 1e30, 0.1, -1.5e-9, 1/0, 1700000000000 * 4096 + 1} do r[i] = redis.call('echo', n) end return r
    local t = {} for i = 1, 7998 do t[i] = i end return #redis.call('mget', unpack(t))
    redis.call('select', 3) return redis.call('set', 'elsewhere', 1)
    return redis.call('exists', 'elsewhere')
    return {redis.sha1hex(''), redis.sha1hex(12), redis.replicate_commands(), redis.REPL_ALL, redis.LOG_WARNING}
    return {redis.error_reply('a'), redis.error_reply('-A b'), redis.error_reply(''), redis.error_reply(1)}
    return {redis.status_reply('a b'), redis.status_reply(), redis.acl_check_cmd('get', 'k'), redis.breakpoint()}
    math.randomseed(ARGV[2]) return {tostring(math.random()), math.random(100), math.random(-5, 500000)}
    #!lua flags=no-writes,allow-stale¶return redis.call('get', KEYS[1])
    #!lua flags=¶return 1 -- a comment"#;

const ERRORS: &str = r#"
    x x
    ¶¶error('x')
    error('x', 0)
    error()
    error({err='MY own'})
    return nothing
    new = 1
    rawset(_G, 'a', 1)
    setmetatable(_G, {})
    redis.call = nil
    return 1 + {}
    redis.call()
    redis.call('nope')
    redis.call('get')
    redis.call('get', {})
    redis.call('multi')
    redis.call('eval', 'return 1', 0)
    redis.call('set', 'k', 'v')¶local function f() redis.call('incr', 'k') end¶f()
    return redis.pcall('incr', 'k')
    return {redis.pcall('nope').err, pcall(redis.call, 'incr', 'k')}
    return {pcall(error, {err='a'})}
    return {pcall(function(...) return ... end, 1, 2)}
    return {xpcall(function() redis.call('nope') end, function(e) return e.err .. '!' end)}
    return {xpcall(function() return 1, 2 end, error)}
    return {coroutine.wrap(function() coroutine.yield(redis.call('get', 'k')) end)(), coroutine.resume(coroutine.create(function() error('x') end))}
    coroutine.yield()
    local function f() return 1 + f() end return f()
    return {loadstring('return 1')(), select(2, loadstring('x x')), select(2, loadstring('x x', '=name'))}
    local parts = {'return ', 4, '2'} return load(function() return table.remove(parts, 1) end)()
    redis.sha1hex()
    redis.setresp(4)
    redis.setresp()
    redis.log(1)
    redis.log(9, 'x')
    redis.set_repl(7)
    redis.acl_check_cmd('nope')
    pairs(nil)
    next(1)
    math.random(2, 1)
    #!lua
    #!python¶return 1
    #!lua x¶return 1
    #!lua flags=what¶return 1
    #!lua flags=no-writes¶return redis.call('del', 'k')
    #!lua flags=no-writes¶return redis.call('publish', 'c', 'm')"#;

const LIBRARIES: &str = r#"
    return cjson.encode{0, 1, -1.5, 1e14, 1e15, 2^53, 0.1, 1/3, 1e-5, 123456.789e100, 'a/"\\\127\0\n\t\200', {}, {a={}}, {[1]=1, [5]=2}, {[1.5]=true}, cjson.null}
    return cjson.encode{[100]=1}
    return cjson.encode{[true]=1}
    return cjson.encode(type)
    return cjson.encode(0/0)
    return cjson.encode()
    local a = {} a[1] = a return cjson.encode(a)
    local j = cjson.new() j.encode_sparse_array(true) j.encode_number_precision(3) j.encode_invalid_numbers('null') return {j.encode{[100]={1234.5, 1/0}}, cjson.encode(1234.5), j.encode_sparse_array()}
    cjson.encode_max_depth(0)
    return cjson.encode(cjson.decode(' [1, -2.5e3, 0x1F, 007, +1, true, false, null, "\\u00e9\\ud83d\\ude00\\/\\b", {"a": [{}]}] '))
    local r = {} for i, t in ipairs{'', '{a', '[1,', '[1,]', '[1 2]', '{"a" 1}', '{"a":1,}', '{"a":1]', '"\\x"', '"a', '"\\ud83d"', '"\\u12"', '1 "a"', '-', 'nul', '.5', '1e', 'a\0'} do r[i] = select(2, pcall(cjson.decode, t)) end return r
    return cjson.decode(string.rep('[', 2000))
    local r = {} for i, n in ipairs{0, 127, 128, 255, 256, 65535, 65536, 2^32, 2^53, 2^63, -1, -32, -33, -128, -129, -32768, -32769, -2^31, -2^31 - 1, 0.5, 0.1, 1/0} do r[i] = {cmsgpack.pack(n), tostring(cmsgpack.unpack(cmsgpack.pack(n)))} end return r
    return cmsgpack.pack(nil, true, false, '', string.rep('x', 31), string.rep('x', 32), string.rep('x', 256), {}, {1, {a=2}}, {[2]=1}, type, {string.byte(string.rep('x', 16), 1, 16)})
    local a = {} a[1] = a return cmsgpack.pack(a)
    local s = cmsgpack.pack(1, {'a', {k='v'}}, 3) return {{cmsgpack.unpack(s)}, {cmsgpack.unpack_one(s)}, {cmsgpack.unpack_one(s, 1)}, {cmsgpack.unpack_limit(s, 5, 1)}, select(2, cmsgpack.unpack(s))[2].k}
    return cmsgpack.unpack('\221\255\255\255\255')
    return cmsgpack.unpack('\193')
    return cmsgpack.unpack('\129\192\1')
    return cmsgpack.unpack_one('a', 5)
    return cmsgpack.pack()
    return {struct.pack('>bBhHiIlL', -1, 255, -2, 65535, -3, 4, -5, 2^53), struct.pack('<!4bi3xdfsc2c0', 1, 70000, 1.5, 2.5, 'hi', 'abc', 'xyz')}
    return {struct.unpack('>bHi3', '\255\1\2\255\255\254')}
    return {struct.unpack('Bc0s<d', 'x\2hiyo\0' .. struct.pack('<d', 42), 2)}
    return {struct.size('!bdhi2c10x'), struct.size('bd')}
    return struct.pack('y', 1)
    return struct.pack('i33', 1)
    return struct.pack('c99999999999', 'a')
    return struct.pack('c2000000000', 'a')
    return struct.pack('!3i', 1)
    return struct.unpack('i', 'a')
    return struct.unpack('c0', 'a')
    return struct.unpack('s', 'a')
    return struct.unpack('b', 'a', 0)
    return struct.size('s')
    return {bit.tobit(2^32 + 5), bit.tobit(2.5), bit.bnot(0), bit.band(255, 15, 6), bit.bor(1, 2^31), bit.bxor(5, '3'), bit.lshift(1, 33), bit.rshift(-1, 28), bit.arshift(-256, 4), bit.rol(2^31, 1), bit.ror(1, 1), bit.bswap(1), bit.tohex(255), bit.tohex(-1, -4), bit.tohex(1, 0)}
    return bit.band('a')
    return {('ab'):rep(3), ('ab'):rep(-1), {('a.b'):find('.', 1, true)}, {('abc'):find('b', -1)}, {('abc'):find('', 10)}, {('abc'):find('(b)()')}}
    return {{('k=v, x=y'):gsub('(%w+)=(%w+)', '%2=%1%%')}, {('abc'):gsub('', '-')}, {('abc'):gsub('%w', {a=1, b=false})}, {('abc'):gsub('.', string.upper, 2)}, {('aaa'):gsub('^a', '%0%0')}}
    return {('f(a(b))c'):match('%b()'), ('THE (quick) fox'):match('%f[%a]%l+'), ('  x '):match('^%s*(.-)%s*$'), ('abab'):match('(ab)%1'), ('a]-'):match('[]-]+')}
    return ('ab'):gsub('.', setmetatable({}, {__index=function(_, key) return key .. key end}))
    local r = {} for i, p in ipairs{'%', '[a', '(a', 'a)', '%1', '%b', '%fa', string.rep('()', 33)} do r[i] = select(2, pcall(string.match, 'a', p)) end return r
    return ('a'):gsub('a', '%2')
    return ('a'):gsub('a', function() return {} end)
    return ('a'):gsub('a')
    return ('a'):rep()"#;

#[test]
fn values_cross_between_lua_and_replies_as_in_redis() {
    compare_scripts(CONVERSIONS);
}

#[test]
fn scripts_fail_as_in_redis() {
    compare_scripts(ERRORS);
}

#[test]
fn the_lua_libraries_answer_as_in_redis() {
    compare_scripts(LIBRARIES);
}

#[test]
fn random_patterns_match_as_in_redis() {
    const PIECES: &str = "a b . %a %d %S [ab] [^a] [a-c%d] * + - ? ( ) () ^ $ %1 %bab %f[a] % [ ] 1";
    const SCRIPT: &str = "
        local function all(s, p) local r = {} for a, b in s:gmatch(p) do r[#r + 1] = {a, b} end return r end
        local s, p = ARGV[1], ARGV[2]
        return {{pcall(string.find, s, p, 2)}, {pcall(string.match, s, p)}, {pcall(string.gsub, s, p, '<%1>')}, {pcall(all, s, p)}}";
    let (mut rng, pieces) = (fastrand::Rng::with_seed(5), PIECES.split(' ').collect::<Vec<_>>());
    let mut join = |parts: &[&str], most| {
        (0..rng.usize(..most)).map(|_| parts[rng.usize(..parts.len())]).collect::<String>()
    };
    let requests = (0..1500)
        .map(|_| ["EVAL", SCRIPT, "0", &join(&["a", "b", "ab", "1", " "], 8), &join(&pieces, 7)].into());
    compare_with_redis(&requests.collect::<Vec<Request>>());
}

/// One command to a line, with `|` between its words.
const MANAGEMENT: &str = r"
    EVAL|return 1|x
    EVAL|return 1|-1
    EVAL|return 1|2|k
    EVALSHA|short|x
    EVALSHA|e0e1f9fabfc9d4800c877a703b823ac0578ff8db|0
    SCRIPT|LOAD|return 1
    SCRIPT|LOAD|x x
    EVALSHA_RO|E0E1F9FABFC9D4800C877A703B823AC0578FF8DB|0
    SCRIPT|EXISTS|e0e1f9fabfc9d4800c877a703b823ac0578ff8db|no
    EVAL_RO|return redis.call('set', 'k', 1)|0
    EVAL_RO|#!lua¶return 1|0
    SCRIPT|FLUSH|x
    SCRIPT|FLUSH|async
    SCRIPT|EXISTS|e0e1f9fabfc9d4800c877a703b823ac0578ff8db
    SCRIPT|KILL
    FUNCTION|KILL
    FUNCTION|LOAD|x
    FUNCTION|LOAD|#!lua
    FUNCTION|LOAD|#!lua¶
    FUNCTION|LOAD|#!js name=a¶
    FUNCTION|LOAD|#!lua name=a-b¶
    FUNCTION|LOAD|#!lua name=a b=c¶
    FUNCTION|LOAD|#!lua name=a¶x x
    FUNCTION|LOAD|#!lua name=a¶return 1
    FUNCTION|LOAD|#!lua name=a¶return math
    FUNCTION|LOAD|#!lua name=a¶redis.call('ping')
    FUNCTION|LOAD|#!lua name=a¶while true do end
    FUNCTION|LOAD|#!lua name=a¶redis.register_function('f')
    FUNCTION|LOAD|#!lua name=a¶redis.register_function('f', 1)
    FUNCTION|LOAD|#!lua name=a¶redis.register_function('', function() end)
    FUNCTION|LOAD|#!lua name=a¶redis.register_function{function_name='f'}
    FUNCTION|LOAD|#!lua name=a¶redis.register_function{function_name='f', callback=function() end, flags={'x'}}
    FUNCTION|LOAD|x|#!lua name=a¶
    FUNCTION|LOAD|#!lua name=a¶redis.register_function('put', function(k, a) return redis.call('set', k[1], a[1]) end)
    FUNCTION|LOAD|#!lua name=a¶return 1
    FUNCTION|LOAD|#!lua name=b¶redis.register_function('put', function() end)
    FUNCTION|LOAD|#!lua name=b¶redis.register_function{function_name='get', description='d', flags={'no-writes', 'allow-stale'}, callback=function(k) return redis.call('get', k[1]) end}
    FUNCTION|LIST|WITHCODE|LIBRARYNAME|B*
    FUNCTION|LIST|LIBRARYNAME
    FUNCTION|STATS
    FCALL|PUT|1|k|v
    FCALL_RO|put|1|k|v
    FCALL_RO|get|1|k
    FCALL|get|0
    FCALL|get|x
    FCALL|nope|0
    FUNCTION|LOAD|REPLACE|#!lua name=a¶redis.register_function('other', function() return KEYS end)
    FCALL|put|1|k|v
    FCALL|other|0
    FUNCTION|DELETE|a
    FUNCTION|DELETE|a
    FUNCTION|RESTORE|x
    FUNCTION|RESTORE|x|y
    FUNCTION|FLUSH|x
    FUNCTION|FLUSH
    FUNCTION|STATS
    CONFIG|SET|maxmemory|1
    EVAL|return redis.call('set', 'k', 1)|0
    EVAL|redis.call('del', 'k') return redis.call('set', 'k', 1)|0
    EVAL|#!lua¶return 1|0
    EVAL|#!lua flags=allow-oom¶return redis.call('set', 'k', 2)|0
    EVAL|#!lua flags=no-writes¶return redis.call('get', 'k')|0
    SET|k|3
    CONFIG|SET|maxmemory|0|min-replicas-to-write|1
    EVAL|#!lua¶return 1|0
    EVAL|return {redis.call('get', 'k'), redis.pcall('del', 'k')}|0
    CONFIG|SET|min-replicas-to-write|0
    MULTI
    EVAL|return redis.call('incr', 'k')|0
    EVAL|return redis.call('lpush', 'k', 1)|0
    EXEC
    INFO|errorstats";

#[test]
fn scripts_and_libraries_are_managed_as_in_redis() {
    let request = |line: &str| Request(line.trim().replace('¶', "\n").split('|').map(Vec::from).collect());
    compare_with_redis(&MANAGEMENT.trim().lines().map(request).collect::<Vec<_>>());
}

#[test]
fn dumped_functions_travel_to_redis_and_back() {
    let (redis, server) = (Server::redis(), Server::start(2));
    let (mut theirs, mut ours) = (redis.client(), server.client());
    let padded = format!("redis.register_function('f', function() return 7 end) --{}", "x".repeat(500));
    ours.check(["FUNCTION", "LOAD", &library("a", &padded)], "a");
    theirs.check([b"FUNCTION", &b"RESTORE"[..], ours.call("FUNCTION DUMP").bytes()], "OK");
    let payload = theirs.call("FUNCTION DUMP");
    let restore =
        |policy: &str| Request::from([b"FUNCTION", &b"RESTORE"[..], payload.bytes(), policy.as_bytes()]);
    ours.check(restore("APPEND"), "-ERR Library a already exists");
    ours.check(restore("REPLACE"), "OK");
    ours.check("FUNCTION DELETE a", "OK");
    ours.check(
        ["FUNCTION", "LOAD", &library("b", "redis.register_function('f', function() return 8 end)")],
        "b",
    );
    ours.check(restore("REPLACE"), "-ERR Function f already exists");
    ours.check("FCALL f 0", "8");
    ours.check(restore("FLUSH"), "OK");
    ours.check("FCALL f 0", "7");
}

#[test]
fn the_cache_is_shared_by_shards_and_bounded_for_eval() {
    let server = Server::start(2);
    let (mut first, mut second) = (server.client_on(0), server.client_on(1));
    let loaded = first.call(["SCRIPT", "LOAD", "return 'loaded'"]).to_string();
    let sha = |client: &mut Client, script| {
        client.call(["EVAL", "return redis.sha1hex(ARGV[1])", "0", script]).to_string()
    };
    let (used, unused) = (sha(&mut first, "return 0"), sha(&mut first, "return 1"));
    for number in 0..600 {
        first.check(eval(&format!("return {number}")), &number.to_string());
        second.check(["EVALSHA", &used, "0"], "0");
    }
    second.check(["SCRIPT", "EXISTS", &loaded, &used, &unused], "[1, 1, 0]");
    second.check(["SCRIPT", "SHOW", &loaded], "return 'loaded'");
    assert_eq!((server.number("number_of_cached_scripts"), server.number("evicted_scripts")), (501, 101));
    first.check("SCRIPT FLUSH", "OK");
    second.check(["EVALSHA", &used, "0"], "-NOSCRIPT No matching script. Please use EVAL.");
}

#[test]
fn scripts_are_atomic_across_shards() {
    let server = Server::start(4);
    let keys: Vec<_> = (0..4).map(|shard| key_on("account", shard, 4)).collect();
    let transfer =
        "redis.call('decrby', ARGV[1], 5) for i = 1, ARGV[3] do end redis.call('incrby', ARGV[2], 5)";
    let mut reader = server.client();
    keys.iter().for_each(|key| reader.check(["SET", key, "0"], "OK"));
    thread::scope(|scope| {
        let writers: Vec<_> = (0..4)
            .map(|from| {
                let (mut client, keys) = (server.client(), &keys);
                scope.spawn(move || {
                    for round in 0..200 {
                        // Some are slow enough to let the shards look at their sockets.
                        let pause = if round % 50 == 0 { "500000" } else { "0" };
                        client.check(["EVAL", transfer, "0", &keys[from], &keys[round % 3], pause], "(nil)");
                    }
                })
            })
            .collect();
        while !writers.iter().all(|writer| writer.is_finished()) {
            let balances = reader.call(format!("MGET {}", keys.join(" ")));
            assert_eq!(balances.items().iter().map(Reply::integer).sum::<i64>(), 0, "{balances}");
        }
    });
    reader.check(["GET", &keys[3]], "-1000");
}

#[test]
fn effects_and_libraries_reach_replicas_by_the_stream_and_by_full_sync() {
    let body = "redis.register_function('roll', function(keys) return redis.call('set', keys[1], math.random(1e9)) end)
        redis.register_function{function_name='peek', flags={'no-writes'}, callback=function(keys) return redis.call('get', keys[1]) end}";
    let scatter = "for i = 1, 50 do redis.call('select', i % 3) redis.call('set', i, math.random(1e9)) end error('late')";
    for shards in SHARD_COUNTS {
        let primary = Server::start(shards);
        let (early, mut client) = (primary.replica(3), primary.client());
        client.check(["FUNCTION", "LOAD", &library("dice", body)], "dice");
        client.check("FCALL roll 1 die", "OK");
        assert!(client.call(eval(scatter)).to_string().contains("late"));
        let replicas = [early, primary.replica(2)];
        let counts = "[running_script, (nil), engines, [LUA, [libraries_count, 1, functions_count, 2]]]";
        for replica in &replicas {
            assert_same_data(&primary, replica);
            replica.check("FUNCTION STATS", counts);
            replica.check("FCALL_RO peek 1 die", &client.call("GET die").to_string());
            replica.check("FCALL roll 1 die", "-READONLY You can't write against a read only replica.");
            assert!(replica.client().call(eval(scatter)).to_string().starts_with("-READONLY"));
        }
        client.check("FUNCTION DELETE dice", "OK");
        client.check("WAIT 2 0", "2");
        for replica in &replicas {
            assert_eq!(replica.number("number_of_functions"), 0);
            replica.check("FCALL_RO peek 1 die", "-ERR Function not found");
        }
    }
}

#[test]
fn wait_covers_a_scripts_writes_and_never_blocks_inside_it() {
    for shards in SHARD_COUNTS {
        let primary = Server::start(shards);
        let (replica, mut client) = (primary.replica(2), primary.client());
        client.check("SET earlier 1", "OK");
        client.check("WAIT 1 0", "1");
        replica.process.pause();
        client.check(eval("redis.call('set', 'k', 'v') return redis.call('wait', 2, 0)"), "1");
        client.check("WAIT 1 20", "0");
        client.check(eval("return redis.call('wait', 1, 0)"), "0");
        client.send("WAIT 1 0");
        replica.process.resume();
        client.expect("1");
        replica.check("GET k", "v");
    }
}

const BUSY: &str = "-BUSY Redis is busy running a script. You can only call SCRIPT KILL or SHUTDOWN NOSAVE.";

#[test]
fn no_script_evades_a_kill() {
    let runaways = [
        "while true do end",
        "while true do pcall(function() while true do end end) end",
        "while true do xpcall(function() while true do end end, function() while true do end end) end",
        "while true do coroutine.resume(coroutine.create(function() while true do end end)) end",
        "local function f(n) if n > 0 then pcall(coroutine.wrap(f), n - 1) pcall(coroutine.wrap(f), n - 1) end end f(60)",
        "while true do redis.pcall('keys', '*') end",
        "local s = string.rep('a', 2^24) while true do local t = s:upper() end",
        "return string.rep('a', 60):find(string.rep('a*', 30) .. 'b')",
        "pcall(string.find, string.rep('a', 60), string.rep('a-', 30) .. 'b') return redis.pcall('set', 'k', 1)",
        "local t = {} for i = 1, 60 do t = {t, t} end return t",
        "local t = {} for i = 1, 60 do t = {t, t} end return cjson.encode(t)",
    ];
    for shards in SHARD_COUNTS {
        let server = Server::start_with(shards, "--busy-reply-threshold 10");
        let mut clients: Vec<_> = (0..shards).map(|shard| server.client_on(shard)).collect();
        let mut runner = server.client();
        for (script, killer) in runaways.into_iter().zip((0..shards).cycle()) {
            runner.send(eval(script));
            clients.iter_mut().for_each(|client| client.check_eventually("PING", BUSY));
            clients[killer].check("GET k", BUSY);
            clients[killer].check("FUNCTION KILL", BUSY);
            clients[killer].check("SCRIPT KILL", "OK");
            let reply = runner.read().to_string();
            assert!(reply.starts_with("-ERR Script killed by user with SCRIPT KILL..."), "{script}: {reply}");
            clients.iter_mut().for_each(|client| client.check("GET k", "(nil)"));
        }
    }
}

#[test]
fn a_busy_function_is_described_and_the_replicas_link_stays_up() {
    for shards in SHARD_COUNTS {
        let primary = Server::start_with(shards, "--busy-reply-threshold 10");
        let (replica, mut runner, mut other) = (primary.replica(2), primary.client(), primary.client());
        runner.check(
            [
                "FUNCTION",
                "LOAD",
                &library("a", "redis.register_function('spin', function() while true do end end)"),
            ],
            "a",
        );
        [&primary, &replica].into_iter().for_each(|server| server.check("CONFIG SET repl-timeout 3", "OK"));
        runner.send("FCALL spin 1 k x");
        other.check_eventually("PING", &BUSY.replace("SCRIPT", "FUNCTION"));
        eventually("it outlasts the link's timeout", || {
            let stats = other.call("FUNCTION STATS");
            assert!(
                stats
                    .to_string()
                    .starts_with("[running_script, [name, spin, command, [fcall, spin, 1, k, x], ")
            );
            stats.items()[1].items()[5].integer() > 4000
        });
        other.check("FUNCTION KILL", "OK");
        assert!(runner.read().to_string().starts_with("-ERR Script killed by user with FUNCTION KILL..."));
        runner.check("SET after 1", "OK");
        runner.check("WAIT 1 0", "1");
        assert_eq!(primary.syncs(), (1, 0));
    }
}

#[test]
fn a_script_that_has_written_ends_only_with_the_server() {
    for shards in SHARD_COUNTS {
        let mut server = Server::start_with(shards, "--busy-reply-threshold 10");
        let (mut runner, mut other) = (server.client(), server.client());
        runner.send(eval("redis.call('set', 'k', 1) while true do end"));
        other.check_eventually("PING", BUSY);
        assert!(other.call("SCRIPT KILL").to_string().starts_with("-UNKILLABLE"));
        other.send("SHUTDOWN NOSAVE");
        assert!(server.process.await_exit().success());
    }
}

#[track_caller]
fn assert_refused(refusals: &[(&str, &str)]) {
    let server = Server::start(1);
    let mut client = server.client();
    for (script, complaint) in refusals {
        let reply = client.call(eval(script)).to_string();
        assert!(reply.contains(complaint), "{script}: {reply}");
    }
    client.check(
        eval("return {('a'):upper(), #table, #_G, redis.call('ping'), cjson.encode{{}}}"),
        "[A, 0, 0, PONG, [{}]]",
    );
}

#[test]
fn the_sandbox_cannot_be_changed_or_left() {
    let (read_only, missing) = ("Attempt to modify a readonly table", "nonexistent global variable");
    assert_refused(&[
        ("KEYS = {}", read_only),
        ("_G._G.redis = nil", read_only),
        ("string.upper = nil", read_only),
        ("rawset(string, 'upper', 1)", read_only),
        ("rawget(_G, 'server').call = 1", read_only),
        ("table.insert(table, 1)", read_only),
        ("setmetatable(cjson, nil)", read_only),
        ("getmetatable(_G).__index = {}", read_only),
        ("getmetatable('').__index = {}", read_only),
        ("getmetatable('').__index.upper = 1", read_only),
        ("select(2, pairs(math)).pi = 3", read_only),
        ("for _, t in pairs(_G) do if t == os then t.exit = 1 end end", read_only),
        ("loadstring('x = 1')()", read_only),
        ("coroutine.wrap(function() loadstring('x = 1')() end)()", read_only),
        ("cjson.encode_max_depth(1) collectgarbage('stop') return cjson.encode{{}}", "excessive nesting"),
        ("return setfenv", missing),
        ("return getfenv", missing),
        ("return newproxy", missing),
        ("return debug", missing),
        ("return io", missing),
        ("return require", missing),
        ("return dofile", missing),
        ("return loadfile", missing),
        ("os.execute()", "attempt to call field 'execute'"),
        ("assert(loadstring(string.dump(function() end)))", "binary chunks cannot be loaded"),
        (
            "local code = string.dump(function() end) assert(load(function() local c = code code = nil return c end))",
            "binary chunks",
        ),
        ("\x1bLua", "binary chunks cannot be loaded"),
    ]);
}

#[test]
fn oversized_values_get_errors() {
    assert_refused(&[
        ("return string.rep('x', 2^40)", "not enough memory"),
        ("return #string.rep('', 2^62) .. ' bytes'", "0 bytes"),
        (&format!("local s = string.rep('x', 2^24) return s{}", "..s".repeat(99)), "not enough memory"),
        ("cjson.decode_max_depth(2^30) cjson.decode(string.rep('[', 1e6))", "too many nested"),
        ("cjson.encode_max_depth(2^30) local t = {} t.t = t cjson.encode(t)", "excessive nesting"),
        ("cmsgpack.unpack(string.rep('\\145', 1e6))", "Too many nested"),
        ("cmsgpack.unpack(string.rep('\\1', 1e6))", "stack overflow"),
        ("struct.unpack(string.rep('b', 1e6), string.rep('x', 1e6))", "stack overflow"),
        ("struct.pack(string.rep('b', 1e6), 1)", "number expected"),
        ("struct.unpack('b', 'x', 2^63)", "too short"),
        ("string.rep('a', 1e6):find(string.rep('a?', 1e6))", "pattern too complex"),
        ("local function f() return ('a'):gsub('a', f) end f()", "stack overflow"),
        (
            "local function f() local t = {} t[1] = t pcall(cjson.encode, t) assert(pcall(f)) end f()",
            "stack overflow",
        ),
        ("unpack({}, -2^31, 2^31 - 1)", "too many results"),
        ("table.insert({}, -2^31, 1)", "position out of bounds"),
        ("assert(loadstring(string.rep('(', 1e5)))", "too many syntax levels"),
    ]);
}

#[test]
fn native_functions_take_as_many_arguments_as_the_stack_holds() {
    // Varargs grow past the 8,000 slots that a native function may ask for.
    let script = "
        local functions, calls = {pcall, xpcall, load, loadstring, pairs, next, rawget, rawset, unpack}, 0
        for _, library in ipairs{string, table, math, bit, struct, cjson, cmsgpack} do
            for _, f in pairs(library) do functions[#functions + 1] = type(f) == 'function' and f or nil end
        end
        functions[#functions + 1] = redis.pcall
        local function call(f, first, extra, ...)
            if extra > 0 then return call(f, first, extra - 1, 'b', ...) end
            pcall(f, first, ...)
            calls = calls + 1
        end
        local words = {}
        for i = 1, 7990 do words[i] = 'b' end
        for _, f in ipairs(functions) do
            for _, first in ipairs{'b', {{b = {}}}, function() end} do
                for _, extra in ipairs{0, 5, 9, 40} do call(f, first, extra, unpack(words)) end
            end
        end
        return calls == 12 * #functions and calls > 900";
    Server::start(1).client().check(eval(script), "1");
}

#[test]
fn a_table_that_holds_itself_makes_a_reply_that_ends() {
    let check = || {
        assert_refused(&[
            ("local t = {} t[1] = t t[2] = t return t", "ERR reached lua stack limit"),
            ("local t = {} t.map = {[t]=t} return t", "ERR reached lua stack limit"),
        ])
    };
    // Our client reads replies recursively.
    thread::Builder::new().stack_size(64 << 20).spawn(check).unwrap().join().unwrap();
}

#[test]
fn memory_that_a_script_used_is_given_back() {
    let server = Server::start(1);
    server.client().check(eval("local s = string.rep('x', 2^24) return #(s .. s .. s .. s)"), "67108864");
    assert!(server.number("used_memory") < 16 << 20);
}
