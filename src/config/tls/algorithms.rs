//! Reads OpenSSL's names for protocol versions and ciphers. The result never allows more than they do.

use rustls::crypto::ring::cipher_suite::*;
use rustls::version::{TLS12, TLS13};
use rustls::{SupportedCipherSuite, SupportedProtocolVersion};

use crate::config::values::Parsed;

type Named = (&'static str, SupportedCipherSuite);

static TLS13_SUITES: [Named; 3] = [
    ("TLS_AES_256_GCM_SHA384", TLS13_AES_256_GCM_SHA384),
    ("TLS_AES_128_GCM_SHA256", TLS13_AES_128_GCM_SHA256),
    ("TLS_CHACHA20_POLY1305_SHA256", TLS13_CHACHA20_POLY1305_SHA256),
];

static TLS12_SUITES: [Named; 6] = [
    ("ECDHE-ECDSA-AES256-GCM-SHA384", TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384),
    ("ECDHE-RSA-AES256-GCM-SHA384", TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384),
    ("ECDHE-ECDSA-AES128-GCM-SHA256", TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256),
    ("ECDHE-RSA-AES128-GCM-SHA256", TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256),
    ("ECDHE-ECDSA-CHACHA20-POLY1305", TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256),
    ("ECDHE-RSA-CHACHA20-POLY1305", TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256),
];

/// Classes that hold all of our ciphers, and classes that hold none.
const WHOLE_CLASSES: &str = "DEFAULT ALL HIGH";
const EMPTY_CLASSES: &str = "MEDIUM LOW EXP EXPORT NULL aNULL eNULL ADH AECDH DSS aDSS kRSA DH DHE EDH PSK SRP \
                             MD5 SHA SHA1 RC2 RC4 DES 3DES IDEA SEED CAMELLIA ARIA SSLv2 SSLv3";

pub fn versions(text: &str) -> Parsed<Vec<&'static SupportedProtocolVersion>> {
    let mut versions = Vec::new();
    for name in text.split_whitespace() {
        match name.to_ascii_lowercase().as_str() {
            "tlsv1.2" => versions.push(&TLS12),
            "tlsv1.3" => versions.push(&TLS13),
            "tlsv1" | "tlsv1.1" => {}
            _ => return Err(format!("{name:?} is not TLSv1.2 or TLSv1.3")),
        }
    }
    match (versions.is_empty(), text.trim().is_empty()) {
        (true, true) => Ok(vec![&TLS12, &TLS13]),
        (true, false) => Err("only TLSv1.2 and TLSv1.3 are spoken; name one of them".into()),
        _ => Ok(versions),
    }
}

pub fn tls12_suites(text: &str) -> Parsed<Vec<SupportedCipherSuite>> {
    select(text, &TLS12_SUITES)
}

pub fn tls13_suites(text: &str) -> Parsed<Vec<SupportedCipherSuite>> {
    select(text, &TLS13_SUITES)
}

fn select(text: &str, known: &[Named]) -> Parsed<Vec<SupportedCipherSuite>> {
    let all_names = || known.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(":");
    let (mut chosen, mut barred) = (Vec::new(), Vec::new());
    for term in
        if text.is_empty() { "ALL" } else { text }.split([':', ',', ' ']).filter(|term| !term.is_empty())
    {
        let name = term.trim_start_matches(['!', '-']);
        let is_one_of = |classes: &str| classes.split_whitespace().any(|class| class == name);
        let is_one_cipher = name.contains(['-', '_']) && !name.contains(['+', '@']);
        if !is_one_cipher && !is_one_of(WHOLE_CLASSES) && !is_one_of(EMPTY_CLASSES) {
            return Err(format!("{term:?} is not understood; list ciphers out of {}", all_names()));
        }
        let meant = known.iter().filter(|(own, _)| *own == name || is_one_of(WHOLE_CLASSES));
        if name == term { &mut chosen } else { &mut barred }.extend(meant.map(|(_, suite)| *suite));
    }
    chosen.retain(|suite| {
        let is_first_and_allowed = !barred.contains(suite);
        barred.push(*suite);
        is_first_and_allowed
    });
    if chosen.is_empty() { Err(format!("it allows none of {}", all_names())) } else { Ok(chosen) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cipher_list_is_narrowed_or_refused_but_never_widened() {
        for all in ["", "DEFAULT:!MEDIUM", "HIGH:!aNULL:!MD5:ALL"] {
            assert_eq!(tls12_suites(all).unwrap().len(), 6);
        }
        let listed =
            tls12_suites("DHE-RSA-AES128-SHA:ECDHE-RSA-CHACHA20-POLY1305:ECDHE-RSA-AES128-GCM-SHA256");
        assert_eq!(listed.unwrap(), [TLS12_SUITES[5].1, TLS12_SUITES[3].1]);
        assert!(!tls12_suites("ALL:!ECDHE-RSA-AES128-GCM-SHA256").unwrap().contains(&TLS12_SUITES[3].1));
        for refused in ["ALL:!AES128", "ECDHE+AESGCM", "RC4-MD5", "ALL:!HIGH", "ALL:@SECLEVEL=3", ":"] {
            assert!(tls12_suites(refused).is_err(), "{refused}");
        }
    }
}
