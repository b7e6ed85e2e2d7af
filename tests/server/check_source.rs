//! `--check-source`.

use crate::support::*;

fn check(options: &str) -> (bool, String) {
    let mut process = Process::spawn(quorate(&format!("--check-source {options}")));
    (process.await_exit().success(), process.output().split_whitespace().collect::<Vec<_>>().join(" "))
}

#[test]
fn one_pass_lists_all_that_would_not_carry_over() {
    let redis = Server::redis_8();
    fill(&redis, "key", 5000, 1000);
    let mut client = redis.client();
    client.pipeline([
        "ARSET a1 0 x 1.5 12345678901 a-string-that-is-long",
        "ARINSERT a2 y",
        "VADD v VALUES 1 1 e",
        "HSETEX h EX 999 FIELDS 1 f v",
    ]);
    client.pipeline([
        format!("XGROUP CREATE s {} 0 MKSTREAM", "g".repeat(2000)),
        "SAVE".into(),
        "CONFIG SET hz 50".into(),
    ]);
    let (is_fit, live) = check(&format!("127.0.0.1:{}", redis.port));
    let (_, from_file) = check(&redis.path("dump.rdb").display().to_string());
    for report in [&live, &from_file] {
        for part in [
            "FAIL keys 2 an array",
            "\"a1\" in db0",
            "vectorset",
            "longer than 1024 bytes",
            "ok keys 5001 carry over, and take about 4.9 MiB",
        ] {
            assert!(report.contains(part), "{part}: {report}");
        }
    }
    assert!(
        !is_fit
            && live.contains("FAIL calls 2 arrays")
            && live.contains("have no effect:")
            && live.contains("hz"),
        "{live}"
    );
    assert!(!live.contains("FAIL settings") && !live.contains("FAIL users"), "{live}");
    assert_eq!(redis.number("rdb_changes_since_last_save"), 0);
}

#[test]
fn a_source_that_fits_passes_and_one_that_cannot_be_read_says_why() {
    for peer in Server::peers("") {
        populate(&peer, 200);
        peer.client()
            .pipeline(["ACL SETUSER app on >pw ~app:* +@read -config", "CONFIG SET requirepass sesame"]);
        let address = format!("127.0.0.1:{}", peer.port);
        assert!(check(&address).1.contains("give --masterauth"));
        let (is_fit, report) = check(&format!("{address} --masterauth sesame"));
        assert!(is_fit && !report.contains("sesame"), "{report}");
    }
    assert!(check("missing.rdb").1.contains("cannot read missing.rdb"));
}
