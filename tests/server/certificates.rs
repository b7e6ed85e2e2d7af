//! Certificates and keys as the `openssl` command makes them, against Redis and its OpenSSL.

use std::fs;
use std::process::Command;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tempfile::TempDir;

use crate::lifecycle::assert_fails_in_one_line;
use crate::support::*;

const P256: &str = "ec -pkeyopt ec_paramgen_curve:P-256";
const P384: &str = "ec -pkeyopt ec_paramgen_curve:P-384";
const P521: &str = "ec -pkeyopt ec_paramgen_curve:P-521";
const BOUND_PSS: &str = "rsa-pss -pkeyopt rsa_pss_keygen_md:sha384 -pkeyopt rsa_pss_keygen_mgf1_md:sha384";
const IS_CA: &str = "basicConstraints=critical,CA:TRUE";
const IS_LEAF: &str = "basicConstraints=critical,CA:FALSE";

/// A directory with a `.crt` and a `.key` for each name.
struct Files(TempDir);

impl Files {
    fn new() -> Files {
        Files(TempDir::new().unwrap())
    }

    fn path(&self, file: &str) -> String {
        self.0.path().join(file).to_str().unwrap().into()
    }

    fn openssl(&self, options: &str) {
        let output = Command::new("openssl").args(options.split_whitespace()).current_dir(&self.0).output();
        let output = output.expect("openssl is installed");
        assert!(output.status.success(), "{options}: {}", String::from_utf8_lossy(&output.stderr));
    }

    fn self_sign(&self, name: &str, key: &str, options: &str) {
        self.openssl(&format!(
            "req -x509 -newkey {key} -nodes -subj /CN={name} -keyout {name}.key -out {name}.crt {options}"
        ));
    }

    /// With no extensions, OpenSSL before 3.2 writes version 1. The issuer's chain follows it in the file.
    fn issue(&self, name: &str, key: &str, issuer: &str, extensions: &str, options: &str) {
        fs::write(self.path("extensions"), extensions).unwrap();
        let extensions = if extensions.is_empty() { "" } else { "-extfile extensions" };
        self.openssl(&format!("req -newkey {key} -nodes -subj /CN={name} -keyout {name}.key -out request"));
        self.openssl(&format!("x509 -req -in request -CA {issuer}.crt -CAkey {issuer}.key -set_serial 7 -out {name}.crt {extensions} {options}"));
        self.join(&format!("{name}.crt"), &[name, issuer]);
    }

    fn join(&self, file: &str, names: &[&str]) {
        let texts = names.iter().map(|name| fs::read_to_string(self.path(&format!("{name}.crt"))).unwrap());
        let joined: String = texts.collect();
        fs::write(self.path(file), joined).unwrap();
    }

    fn options(&self, name: &str) -> String {
        let (own, ca) = (self.path(name), self.path("ca.crt"));
        format!("--tls-cert-file {own}.crt --tls-key-file {own}.key --tls-ca-cert-file {ca}")
    }

    fn serve(&self, name: &str, options: &str) -> (Server, u16) {
        let server =
            Server::start_with(1, &format!("--port any --tls-port any {} {options}", self.options(name)));
        let port = server.client().call("CONFIG GET tls-port").items()[1].to_string().parse().unwrap();
        (server, port)
    }

    fn admits(&self, port: u16, name: &str) -> bool {
        let (own, ca) = (self.path(name), self.path("ca.crt"));
        let options = format!("-p {port} --tls --cacert {ca} --cert {own}.crt --key {own}.key PING");
        output_of(redis_program("redis-cli", &options)) == "PONG"
    }

    /// As a server and as a client, on both ends of a link, and under both versions of TLS.
    fn assert_works(&self, name: &str, is_pss: bool) {
        let redis_port = fixed_port();
        let options = format!("--tls-port {redis_port} {} --repl-diskless-sync-delay 0", self.options(name));
        let redis = Server::peers(&options).next().unwrap();
        for version in ["TLSv1.3", "TLSv1.2"] {
            // rustls takes a peer's RSA-PSS key only under TLS 1.3.
            let is_checked = version == "TLSv1.3" || !is_pss;
            let auth = if is_checked { "yes" } else { "no" };
            let (primary, port) =
                self.serve(name, &format!("--tls-protocols {version} --tls-auth-clients {auth}"));
            assert!(self.admits(port, name), "{version}");
            if is_checked {
                for (primary, port) in [(&primary, port), (&redis, redis_port)] {
                    let link = format!(
                        "--tls-protocols {version} --tls-replication yes --replicaof 127.0.0.1 {port}"
                    );
                    let (replica, _) = self.serve(name, &link);
                    primary.check(&format!("SET version {version}"), "OK");
                    replica.client().check_eventually("GET version", version);
                }
            }
        }
    }
}

#[test]
fn each_kind_of_key_and_signature_works_for_servers_clients_and_authorities() {
    for (authority, leaf, signing) in [
        (P521, P521, "-sha512"),
        (P521, P256, "-sha256"),
        (P256, P384, "-sha512"),
        (P384, "ed25519", "-sha512"),
        ("ed25519", "rsa:2048", ""),
        ("rsa-pss", "rsa-pss", ""),
        (BOUND_PSS, BOUND_PSS, "-sha384"),
        ("rsa:3072", P256, "-sha512 -sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:max"),
    ] {
        println!("{leaf}, signed by {authority} with {signing}");
        let files = Files::new();
        files.self_sign("ca", authority, signing);
        files.issue("leaf", leaf, "ca", "", signing);
        files.assert_works("leaf", leaf.starts_with("rsa-pss"));

        let (_server, port) = files.serve("leaf", "");
        let mut forged = CertificateDer::from_pem_file(files.path("leaf.crt")).unwrap().to_vec();
        let name = forged.windows(4).position(|bytes| bytes == b"leaf").unwrap();
        forged[name] = b'd';
        fs::write(files.path("forged.der"), forged).unwrap();
        files.openssl("x509 -inform der -in forged.der -out forged.crt");
        fs::copy(files.path("leaf.key"), files.path("forged.key")).unwrap();
        assert!(files.admits(port, "leaf") && !files.admits(port, "forged"));
    }
}

#[test]
fn a_leaf_may_be_an_authority_or_its_own() {
    let files = Files::new();
    files.self_sign("ca", "rsa:2048", "");
    files.assert_works("ca", false);
    files.issue("middle", P521, "ca", IS_CA, "");
    files.issue("leaf", P256, "middle", IS_CA, "-sha512");
    files.assert_works("leaf", false);
}

#[test]
fn only_an_authority_can_vouch_for_another_certificate() {
    let files = Files::new();
    files.self_sign("ca", P521, "");
    files.self_sign("stranger", P521, "");
    files.openssl(&format!("req -newkey {P256} -nodes -subj /CN=listed -keyout listed.key -out request"));
    fs::write(files.path("extensions"), IS_LEAF).unwrap();
    files.openssl("x509 -req -in request -signkey listed.key -extfile extensions -out listed.crt");
    files.join("ca.crt", &["ca", "listed"]);
    let cases = [
        ("bare", "ca", "", "", true),
        ("under-bare", "bare", "", "", false),
        ("leaf", "ca", IS_LEAF, "", true),
        ("under-leaf", "leaf", IS_CA, "", false),
        ("under-listed", "listed", "", "", false),
        ("under-stranger", "stranger", IS_CA, "", false),
        ("short", "ca", "basicConstraints=CA:TRUE,pathlen:0", "", true),
        ("under-short", "short", IS_CA, "", true),
        ("too-deep", "under-short", "", "", false),
        ("narrow", "ca", "basicConstraints=CA:TRUE\nnameConstraints=critical,permitted;DNS:a.test", "", true),
        ("inside", "narrow", "subjectAltName=DNS:x.a.test", "", true),
        ("outside", "narrow", "subjectAltName=DNS:b.test", "", false),
        ("for-servers", "ca", "basicConstraints=CA:TRUE\nextendedKeyUsage=serverAuth", "", false),
        ("unknown-demand", "ca", "1.2.3.4=critical,ASN1:NULL", "", false),
        ("expired", "ca", "", "-days -1", false),
    ];
    for (name, issuer, extensions, options, _) in cases {
        files.issue(name, P256, issuer, extensions, options);
    }
    let (_server, port) = files.serve("leaf", "");
    assert!(files.admits(port, "listed") && !files.admits(port, "stranger"));
    for (name, .., is_admitted) in cases {
        assert_eq!(files.admits(port, name), is_admitted, "{name}");
    }
}

#[test]
fn a_key_may_be_in_any_usual_form_and_encrypted() {
    for key in ["rsa:2048", P256, P521] {
        let files = Files::new();
        files.self_sign("ca", key, "");
        fs::copy(files.path("ca.crt"), files.path("own.crt")).unwrap();
        for form in [
            "-traditional",
            "-aes256",
            "-des3",
            "-traditional -aes128",
            "-traditional -aes256",
            "-traditional -des3",
        ] {
            let is_encrypted = form != "-traditional";
            let password = if is_encrypted { "-passout pass:sesame" } else { "" };
            files.openssl(&format!("pkey -in ca.key -out own.key {form} {password}"));
            let (_server, port) = files.serve("own", "--tls-key-file-pass sesame");
            assert!(files.admits(port, "ca"), "{key} {form}");
            let start =
                |password| quorate(&format!("--port 0 --tls-port any {} {password}", files.options("own")));
            if is_encrypted {
                assert_fails_in_one_line(start(""), "is encrypted", "set tls-key-file-pass");
                assert_fails_in_one_line(
                    start("--tls-key-file-pass wrong"),
                    "tls-key-file-pass",
                    "does not decrypt",
                );
            }
        }
    }
}
