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

fn number_padded(number: usize, len: usize) -> String {
    let digits = number.to_string();
    "x".repeat(len.saturating_sub(digits.len())) + &digits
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
