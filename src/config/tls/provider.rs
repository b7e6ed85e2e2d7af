//! ring's cryptography, with what TLS 1.2 needs on top for P-521 and RSA-PSS certificates.

use std::sync::LazyLock;

use p521::ecdh::EphemeralSecret;
use p521::elliptic_curve::Generate;
use p521::elliptic_curve::sec1::ToSec1Point;
use rustls::crypto::{
    ActiveKeyExchange, CipherSuiteCommon, CryptoProvider, SharedSecret, SupportedKxGroup, ring,
};
use rustls::{Error, NamedGroup, PeerMisbehaved, SignatureScheme, SupportedCipherSuite, Tls12CipherSuite};

use super::signature::{KeyKind, SCHEMES};

/// A TLS 1.2 cipher lists the schemes that it may be signed with, and ring's leave out RSA-PSS keys.
static RSA_SUITES: LazyLock<Vec<Tls12CipherSuite>> = LazyLock::new(|| {
    let for_rsa = SCHEMES.iter().filter(|(_, kind, _)| matches!(kind, KeyKind::Rsa | KeyKind::RsaPss));
    let sign = &*for_rsa.map(|&(scheme, ..)| scheme).collect::<Vec<_>>().leak();
    let widen = |suite: &SupportedCipherSuite| match *suite {
        SupportedCipherSuite::Tls12(suite) if suite.sign.contains(&SignatureScheme::RSA_PSS_SHA256) => {
            Some(Tls12CipherSuite { common: CipherSuiteCommon { ..suite.common }, sign, ..*suite })
        }
        _ => None,
    };
    ring::ALL_CIPHER_SUITES.iter().filter_map(widen).collect()
});

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but it builds quickly with gcc alone")]
pub fn with_suites(mut cipher_suites: Vec<SupportedCipherSuite>) -> CryptoProvider {
    for suite in &mut cipher_suites {
        if let Some(wider) = RSA_SUITES.iter().find(|wider| wider.common.suite == suite.suite()) {
            *suite = SupportedCipherSuite::Tls12(wider);
        }
    }
    let mut provider = CryptoProvider { cipher_suites, ..ring::default_provider() };
    provider.kx_groups.push(&P521);
    provider
}

/// Under TLS 1.2, OpenSSL presents a certificate only if the client offers its curve for the key exchange.
#[derive(Debug)]
struct P521;

struct Exchange {
    secret: EphemeralSecret,
    public: Vec<u8>,
}

impl SupportedKxGroup for P521 {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, Error> {
        let secret = EphemeralSecret::try_generate().map_err(|_| Error::FailedToGetRandomBytes)?;
        Ok(Box::new(Exchange { public: secret.public_key().to_sec1_point(false).as_bytes().into(), secret }))
    }

    fn name(&self) -> NamedGroup {
        NamedGroup::secp521r1
    }
}

impl ActiveKeyExchange for Exchange {
    fn complete(self: Box<Self>, peer: &[u8]) -> Result<SharedSecret, Error> {
        let is_uncompressed = peer.len() == self.public.len();
        let peer = p521::PublicKey::from_sec1_bytes(peer).ok().filter(|_| is_uncompressed);
        let shared = self.secret.diffie_hellman(&peer.ok_or(PeerMisbehaved::InvalidKeyShare)?);
        Ok(SharedSecret::from(&shared.raw_secret_bytes()[..]))
    }

    fn pub_key(&self) -> &[u8] {
        &self.public
    }

    fn group(&self) -> NamedGroup {
        NamedGroup::secp521r1
    }
}
