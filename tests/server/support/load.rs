//! Data and traffic for tests that need some.

use std::sync::mpsc::{self, TryRecvError};
use std::thread;

use super::{Reply, Server};

/// Sets the keys `prefix:0` and up to values of `len` bytes.
pub fn fill(server: &Server, prefix: &str, keys: usize, len: usize) {
    let set = |number| ["SET".into(), format!("{prefix}:{number}"), number_padded(number, len)];
    let replies = server.client().pipeline((0..keys).map(set));
    assert!(replies.iter().all(|reply| reply.to_string() == "OK"));
}

/// With letters that do not compress.
fn number_padded(number: usize, len: usize) -> String {
    let digits = number.to_string();
    let mut rng = fastrand::Rng::with_seed(number as u64);
    (digits.len()..len).map(|_| rng.alphabetic()).chain(digits.chars()).collect()
}

/// Runs `action` while the keys `key:0` to `key:999` are changed in ways that show any lost or repeated write.
pub fn while_writing<T>(server: &Server, action: impl FnOnce() -> T) -> T {
    let (running, stopped) = mpsc::channel::<()>();
    let (mut client, mut rng) = (server.client(), fastrand::Rng::with_seed(1));
    let mut write_some = move || {
        let writes = (0..100).map(|_| {
            let (key, other) = (rng.usize(..1000), rng.usize(..1000));
            match rng.u8(..12) {
                0 => format!("MSET key:{key} a{other} key:{other} b{key}"),
                1 => format!("COPY key:{key} key:{} REPLACE", (key + 1) % 1000),
                2 => format!("DEL key:{key}"),
                3 => format!("EXPIRE key:{key} 100000"),
                4..8 => format!("INCR count:{}", key % 50),
                _ => format!("APPEND key:{key} {other}"),
            }
        });
        assert!(!client.pipeline(writes).iter().any(|reply| matches!(reply, Reply::Error(_))));
    };
    write_some();
    thread::scope(|scope| {
        scope.spawn(move || {
            while stopped.try_recv() == Err(TryRecvError::Empty) {
                write_some();
            }
        });
        let _running = running;
        action()
    })
}

/// Makes values of every type, in every encoding that a server picks. The large ones have `size` items.
pub fn populate(server: &Server, size: usize) {
    let numbers = (0..64).step_by(3).flat_map(|bits| [i64::MAX >> bits, i64::MIN >> bits]);
    let numbers = numbers.map(|number| number.to_string()).collect::<Vec<_>>().join(" ");
    let mut requests = vec![
        format!("MSET int8 -7 int16 300 int32 -70000 int64 5000000000 padded 007 lzf {}", "ab".repeat(200)),
        format!("RPUSH list {numbers} text {}", "y".repeat(100)),
        format!("HSET hash {numbers} field value"),
        format!("SADD intset64 {numbers}"),
        "SADD intset16 1 -2 300".into(),
        "SADD intset32 1 -70000".into(),
        "SADD set a 1 b".into(),
        "ZADD zset 1 a -2.5 b inf c -inf 7 1e30 e 0.1 f 4503599627370497 g".into(),
        "XADD emptied MAXLEN 0 5-5 a b".into(),
        "XGROUP CREATE unused g $ MKSTREAM".into(),
        format!("XADD stream 1-9 {numbers}"),
    ];
    for number in 0..size {
        let word = format!("{number}{}", "w".repeat(number % 3 * 35));
        requests.extend([
            format!("RPUSH large-list {word}"),
            format!("SADD large-set {word}"),
            format!("HSET large-hash {word} {number}"),
            format!("ZADD large-zset {} {word}", number as f64 / 7.0),
            format!("XADD stream {}-{} {} {word}", 2 + number / 3, number % 3, ["a", "a", "b"][number % 3]),
        ]);
    }
    requests.extend(
        [
            "XGROUP CREATE stream unread 0",
            "XGROUP CREATE stream g 0",
            "XREADGROUP GROUP g alice COUNT 3 STREAMS stream >",
            "XREADGROUP GROUP g bob COUNT 2 STREAMS stream >",
            "XDEL stream 2-1",
        ]
        .map(String::from),
    );
    if size > 100 {
        // Around each length at which a listpack spells a size differently.
        for (index, len) in [63, 64, 125, 126, 4095, 4096, 16377, 16379, 2097147].into_iter().enumerate() {
            requests.push(format!("XADD sizes {} a {} b c", index + 1, "z".repeat(len)));
            requests.push(format!("RPUSH sizes-list {} after", "z".repeat(len)));
        }
    }
    let mut client = server.client();
    client.check(["SET", "", ""], "OK");
    assert_eq!(client.pipeline(requests).iter().find(|reply| matches!(reply, Reply::Error(_))), None);
}
