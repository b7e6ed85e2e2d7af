//! Scripts, transactions, blocking commands and messages hold only the slices of their keys.

use crate::support::{Client, Request, Server, assert_holds, assert_same_data, dump, eventually, key_on};

fn eval(client: &mut Client, source: &str, keys: &[&str], args: &[&str]) -> String {
    let count = keys.len().to_string();
    client
        .call(Request([&["EVAL", source, &count], keys, args].concat().into_iter().map(Vec::from).collect()))
        .to_string()
}

/// A new connection, which has no habits yet, and a script that is in the cache.
fn attempt(server: &Server, source: &str, keys: &[&str], args: &[&str]) -> String {
    server.client().call(["SCRIPT", "LOAD", source]);
    eval(&mut server.client(), source, keys, args)
}

#[test]
fn a_script_that_strays_leaves_no_trace_of_its_first_run() {
    let server = Server::start_with(4, "--notify-keyspace-events K$ --list-max-listpack-size 4");
    let (replica, redis) = (server.replica(3), Server::redis());
    let (home, elsewhere) = (key_on("tag", 0, 4), key_on("far", 3, 4));
    let fill = "local t = '{' .. KEYS[1] .. '}'
        for _, size in ipairs({3, 700}) do for i = 1, size do
            redis.call('HSET', t .. 'hash' .. size, i, i) redis.call('SADD', t .. 'set' .. size, 'm' .. i)
            redis.call('ZADD', t .. 'zset' .. size, i, i) redis.call('RPUSH', t .. 'list' .. size, i)
            redis.call('XADD', t .. 'stream' .. size, i .. '-0', 'f', i) redis.call('APPEND', t .. 'text' .. size, string.rep('x', 50))
        end end";
    let change = "local t, r = '{' .. KEYS[1] .. '}', {}
        local function run(name, key, ...) r[#r + 1] = redis.call(name, t .. key, ...) end
        for _, n in ipairs({3, 700}) do
            run('HINCRBY', 'hash' .. n, 1, 5) run('HDEL', 'hash' .. n, 2) run('HSET', 'hash' .. n, 'new', 1)
            run('SADD', 'set' .. n, 'm1', 'new') run('SREM', 'set' .. n, 'm2', 'none')
            run('ZINCRBY', 'zset' .. n, 9, 1) run('ZADD', 'zset' .. n, 0, 'new') run('ZPOPMIN', 'zset' .. n, 2)
            run('ZREMRANGEBYRANK', 'zset' .. n, 0, -1)
            run('LPUSH', 'list' .. n, 'a', 'b') run('RPOP', 'list' .. n, 2) run('LPOP', 'list' .. n, 1) run('LSET', 'list' .. n, 1, 'c')
            run('XADD', 'stream' .. n, '800-0', 'f', 1) run('XTRIM', 'stream' .. n, 'MAXLEN', 2)
            run('APPEND', 'text' .. n, 'y') run('SETBIT', 'text' .. n, 9, 0) run('SETRANGE', 'text' .. n, 40000, 'z')
            run('RENAME', 'hash' .. n, t .. 'moved' .. n) run('INCR', 'count')
        end
        redis.call('PUBLISH', 'news', 'once')
        r[#r + 1] = redis.pcall('INCR', ARGV[1])
        return r";
    let mut subscriber = server.client_on(2);
    subscriber.check("SUBSCRIBE news", "[subscribe, news, 1]");
    for source in [fill, change] {
        server.check("CONFIG RESETSTAT", "OK");
        let [ours, theirs] = [&server, &redis].map(|server| attempt(server, source, &[&home], &[&elsewhere]));
        assert_eq!(ours, theirs);
    }
    assert_eq!(server.number("scripts_run_again"), 1);
    assert!(server.info("cmdstat_publish").starts_with("calls=1,"));
    subscriber.expect("[message, news, once]");
    subscriber.check("PING", "[pong, ]");
    assert_same_data(&server, &replica);
    assert_holds(&server, &dump(&redis));
}

#[test]
fn a_script_breaks_watches_and_wakes_clients_once_whether_or_not_it_strays() {
    let server = Server::start(2);
    let (watched, list, far) = (key_on("watched", 0, 2), key_on("list", 0, 2), key_on("far", 1, 2));
    let source =
        "redis.call('INCR', KEYS[1]) redis.call('RPUSH', KEYS[2], 'job') return redis.call('GET', ARGV[1])";
    for (read, reply) in [(&watched, "1"), (&far, "(nil)")] {
        let (mut watcher, mut popper) = (server.client(), server.client());
        watcher.check(format!("WATCH {watched}"), "OK");
        popper.send(format!("BLPOP {list} 0"));
        server.await_info("blocked_clients", "1");
        assert_eq!(attempt(&server, source, &[&watched, &list], &[read]), reply);
        assert_eq!(watcher.pipeline(["MULTI", "EXEC"])[1].to_string(), "(nil)");
        popper.expect(&format!("[{list}, job]"));
        server.check(&format!("LLEN {list}"), "0");
    }
    assert_eq!(server.number("scripts_run_again"), 1);
}

#[test]
fn a_connection_whose_scripts_keep_straying_soon_stops_trying() {
    let server = Server::start(4);
    let (mut client, home, far) = (server.client(), key_on("home", 0, 4), key_on("far", 3, 4));
    let source = "redis.call('INCR', KEYS[1]) return redis.call('INCR', ARGV[1])";
    let replies = client.pipeline((0..1000).map(|_| ["EVAL", source, "1", &home, &far]));
    assert!(replies.iter().map(|reply| reply.integer()).eq(1..=1000));
    client.check(format!("GET {home}"), "1000");
    assert!((1..40).contains(&server.number("scripts_run_again")));
}

#[test]
fn a_blocked_client_a_subscriber_and_notifications_make_no_batch_hold_other_slices() {
    let server = Server::start_with(4, "--notify-keyspace-events KEA");
    let (mut popper, mut subscriber, mut client) =
        (server.client_on(1), server.client_on(2), server.client_on(0));
    let (tag, source) = (
        key_on("tag", 3, 4),
        "redis.call('INCR', KEYS[1] .. ':more') return redis.call('PUBLISH', 'news', ARGV[1])",
    );
    let key = format!("{{{tag}}}");
    popper.send("BLPOP idle 0");
    subscriber.check("SUBSCRIBE news", "[subscribe, news, 1]");
    client.call(["SCRIPT", "LOAD", source]);
    server.await_info("blocked_clients", "1");
    // It keeps the second shard awake, so that a batch which needed its slice would be joint.
    let (mut slow, spin) = (server.client_on(1), "for _ = 1, 100000 do end");
    client.call(["SCRIPT", "LOAD", spin]);
    let before = server.number("batches_joint");
    for round in 0..100 {
        slow.send(["EVAL", spin, "1", &key_on("slow", 1, 4)]);
        assert_eq!(eval(&mut client, source, &[&key], &[&round.to_string()]), "1");
        client.pipeline([
            "MULTI".into(),
            format!("INCR {key}"),
            "PUBLISH other message".into(),
            "EXEC".into(),
        ]);
        client.check("PUBLISH news again", "1");
        subscriber.expect(&format!("[message, news, {round}]"));
        subscriber.expect("[message, news, again]");
        slow.read();
    }
    // Each `INFO` and the round after it are joint.
    assert!(server.number("batches_joint") - before <= 4 + 2 * server.number("scripts_run_again"));
}

#[test]
fn subscribers_on_every_shard_and_on_a_replica_hear_the_messages_of_all_shards_in_one_order() {
    const ROUNDS: usize = 300;
    let server = Server::start(4);
    let replica = server.replica(3);
    let mut subscribers = [server.client_on(0), server.client_on(3), replica.client()];
    subscribers.iter_mut().for_each(|subscriber| subscriber.check("SUBSCRIBE news", "[subscribe, news, 1]"));
    let source = "return redis.call('PUBLISH', 'news', KEYS[1] .. ' ' .. redis.call('INCR', KEYS[1]))";
    let mut publishers: Vec<_> = (0..8).map(|index| server.client_on(index % 4)).collect();
    for round in 0..ROUNDS {
        for (index, publisher) in publishers.iter_mut().enumerate() {
            publisher.send(["EVAL", source, "1", &key_on("count", (round + index * 3) % 4, 4)]);
        }
        publishers.iter_mut().for_each(|publisher| publisher.expect("2"));
    }
    let heard = subscribers
        .map(|mut subscriber| (0..ROUNDS * 8).map(|_| subscriber.read().to_string()).collect::<Vec<_>>());
    assert!(heard[0] == heard[1] && heard[0] == heard[2]);
}

#[test]
fn a_subscriber_hears_a_message_before_the_reply_to_what_it_sends_later() {
    let server = Server::start(4);
    let (mut subscriber, mut publisher) = (server.client_on(0), server.client_on(3));
    for (request, reply) in
        [("PING", "[pong, ]"), ("UNSUBSCRIBE", "[unsubscribe, news, 0]"), ("RESET", "RESET")].repeat(100)
    {
        subscriber.check("SUBSCRIBE news", "[subscribe, news, 1]");
        publisher.check("PUBLISH news hello", "1");
        subscriber.check(request, "[message, news, hello]");
        subscriber.expect(reply);
    }
    publisher.check("PUBLISH news hello", "0");
}

#[test]
fn a_push_serves_a_chain_of_blocked_moves_across_shards_in_one_step() {
    let server = Server::start(4);
    let lists: Vec<_> = (0..4).map(|shard| key_on("list", shard, 4)).collect();
    let push = "return redis.call('RPUSH', ARGV[1], 'job')";
    for declared in [&lists[0], &key_on("other", 0, 4)] {
        let mut movers: Vec<_> = (0..3).map(|_| server.client()).collect();
        for (mover, pair) in movers.iter_mut().zip(lists.windows(2)) {
            mover.send(format!("BLMOVE {} {} LEFT LEFT 0", pair[0], pair[1]));
        }
        server.await_info("blocked_clients", "3");
        assert_eq!(attempt(&server, push, &[declared], &[&lists[0]]), "1");
        server.check(&format!("LPOP {}", lists[3]), "job");
        movers.iter_mut().for_each(|mover| mover.expect("job"));
    }
    eventually("no key is awaited", || server.number("total_blocking_keys") == 0);
}
