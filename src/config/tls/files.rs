//! Reads certificates and keys from PEM files.

use std::fmt::Display;
use std::path::Path;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::{self, PemObject};
use rustls::sign::SingleCertAndKey;

use super::verifier::Trusted;
use super::{Identity, key_file, signing};
use crate::config::values::Parsed;

type Chain = Vec<CertificateDer<'static>>;

/// The names of its settings start with `prefix`.
pub fn identity(identity: &Identity, prefix: &str) -> Parsed<SingleCertAndKey> {
    let Identity { cert_file: Some(cert_file), key_file: Some(key_file), password } = identity else {
        return Err(format!(
            "a certificate and its key are needed; set {prefix}-cert-file and {prefix}-key-file"
        ));
    };
    let chain =
        certificates(cert_file).map_err(|why| unreadable(&format!("{prefix}-cert-file"), cert_file, why))?;
    let key = std::fs::read(key_file).map_err(|error| error.to_string()).and_then(|text| {
        key_file::parse(&String::from_utf8_lossy(&text), password, &format!("{prefix}-key-file-pass"))
    });
    let key = key.map_err(|why| unreadable(&format!("{prefix}-key-file"), key_file, why))?;
    signing::pair(chain, &key).map(SingleCertAndKey::from).map_err(|why| {
        format!(
            "cannot use {prefix}-cert-file with {prefix}-key-file: {why}; give a certificate and its own key: RSA of \
             2048 to 4096 bits, P-256, P-384, P-521 or Ed25519"
        )
    })
}

/// A directory is read as OpenSSL reads it: only the names that `openssl rehash` makes are trusted.
pub fn authorities(file: Option<&Path>, dir: Option<&Path>) -> Parsed<Trusted> {
    let mut roots = Trusted::default();
    let mut trust = |setting: &str, path: &Path| {
        let added = certificates(path).and_then(|found| {
            found
                .into_iter()
                .try_for_each(|authority| roots.add(authority))
                .ok_or_else(|| "a certificate in it is malformed".into())
        });
        added.map_err(|why| unreadable(setting, path, why))
    };
    if let Some(file) = file {
        trust("tls-ca-cert-file", file)?;
    }
    if let Some(dir) = dir {
        let entries = dir.read_dir().and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let entries = entries.map_err(|error| unreadable("tls-ca-cert-dir", dir, error))?;
        for entry in entries.iter().filter(|entry| entry.file_name().to_str().is_some_and(is_hashed_name)) {
            trust("tls-ca-cert-dir", &entry.path())?;
        }
    }
    if roots.is_empty() {
        return Err(
            "tls-ca-cert-dir holds no certificate under a hashed name; run `openssl rehash` on it".into()
        );
    }
    Ok(roots)
}

fn is_hashed_name(name: &str) -> bool {
    name.split_once('.').is_some_and(|(hash, number)| {
        hash.len() == 8 && hash.bytes().all(|byte| byte.is_ascii_hexdigit()) && number.parse::<u32>().is_ok()
    })
}

fn certificates(path: &Path) -> Parsed<Chain> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Chain, _>>) {
        Ok(found) if !found.is_empty() => Ok(found),
        Err(pem::Error::Io(error)) => Err(error.to_string()),
        _ => Err("it holds no PEM certificate".into()),
    }
}

fn unreadable(setting: &str, path: &Path, why: impl Display) -> String {
    format!("cannot read {setting} {path:?}: {why}")
}
