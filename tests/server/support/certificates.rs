//! A certificate authority made for one test, with its files in a directory of its own.

use std::fs;

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use tempfile::TempDir;

/// It starts with `ca.crt`, and with a `.crt` and a `.key` for each of `server` and `client`.
pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    dir: TempDir,
}

impl Authority {
    pub fn new() -> Authority {
        let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, format!("authority {}", fastrand::u64(..)));
        let certificate = params.self_signed(&key).unwrap().pem();
        let authority = Authority { issuer: Issuer::new(params, key), dir: TempDir::new().unwrap() };
        fs::write(authority.path("ca.crt"), certificate).unwrap();
        ["server", "client"].into_iter().for_each(|name| authority.issue(name, |_| ()));
        authority
    }

    /// Writes `name.crt` and `name.key`, for the host `localhost`.
    pub fn issue(&self, name: &str, adjust: impl FnOnce(&mut CertificateParams)) {
        let (mut params, key) =
            (CertificateParams::new(["localhost".into()]).unwrap(), KeyPair::generate().unwrap());
        params.use_authority_key_identifier_extension = true;
        adjust(&mut params);
        fs::write(self.path(&format!("{name}.crt")), params.signed_by(&key, &self.issuer).unwrap().pem())
            .unwrap();
        fs::write(self.path(&format!("{name}.key")), key.serialize_pem()).unwrap();
    }

    pub fn path(&self, file: &str) -> String {
        self.dir.path().join(file).to_str().unwrap().into()
    }

    /// For a server that presents `server.crt` and trusts this authority.
    pub fn server_options(&self) -> String {
        let [cert, key, ca] = ["server.crt", "server.key", "ca.crt"].map(|file| self.path(file));
        format!("--tls-cert-file {cert} --tls-key-file {key} --tls-ca-cert-file {ca}")
    }

    /// For redis-cli and redis-benchmark, to present the certificate of that name.
    pub fn identity(&self, name: &str) -> String {
        format!("--cert {0}.crt --key {0}.key", self.path(name))
    }
}
