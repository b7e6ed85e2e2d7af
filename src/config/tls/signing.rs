//! This server's own key. ring signs with most kinds; P-521 and RSA-PSS keys are added here.

use std::sync::Arc;

use der::Decode;
use p521::ecdsa::signature::Signer as _;
use pkcs8::{DecodePrivateKey, PrivateKeyInfoRef};
use rustls::crypto::ring::sign::any_supported_type;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, Signer, SigningKey};
use rustls::{Error, SignatureAlgorithm, SignatureScheme};

use super::certificate::Certificate;
use super::signature::{Hash, KeyKind, Method, PublicKey, SCHEMES};

pub fn pair(chain: Vec<CertificateDer<'static>>, key: &PrivateKeyDer) -> Result<CertifiedKey, &'static str> {
    let public = Certificate::parse(&chain[0]).ok_or("the certificate is malformed")?.public_key();
    let public = public.ok_or("the certificate's kind of key is not supported")?;
    let key = load(&public, key).ok_or("the key is of another kind or size")?;
    let signer = key.choose_scheme(&SCHEMES.map(|(scheme, ..)| scheme));
    let is_own = signer.is_some_and(|signer| {
        let signature = signer.sign(b"probe");
        signature
            .is_ok_and(|signature| public.verifies_handshake(signer.scheme(), true, b"probe", &signature))
    });
    if is_own { Ok(CertifiedKey::new(chain, key)) } else { Err("they do not match") }
}

fn load(public: &PublicKey, key: &PrivateKeyDer) -> Option<Arc<dyn SigningKey>> {
    Some(match (public.kind, key) {
        (KeyKind::P521, PrivateKeyDer::Pkcs8(_)) => {
            Arc::new(P521(p521::SecretKey::from_pkcs8_der(key.secret_der()).ok()?.into()))
        }
        (KeyKind::P521, _) => Arc::new(P521(p521::SecretKey::from_sec1_der(key.secret_der()).ok()?.into())),
        (KeyKind::RsaPss, _) => {
            let info = PrivateKeyInfoRef::from_der(key.secret_der());
            let bare = info.map_or(key.secret_der(), |info| info.private_key.as_bytes());
            Arc::new(RsaPss(any_supported_type(&PrivateKeyDer::Pkcs1(bare.into())).ok()?, public.only_hash))
        }
        _ => any_supported_type(key).ok()?,
    })
}

#[derive(Clone, Debug)]
struct P521(p521::ecdsa::SigningKey);

impl SigningKey for P521 {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        offered.contains(&self.scheme()).then(|| Box::new(self.clone()) as _)
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::ECDSA
    }
}

impl Signer for P521 {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        let signature: p521::ecdsa::Signature =
            self.0.try_sign(message).map_err(|error| Error::General(error.to_string()))?;
        Ok(signature.to_der().as_bytes().into())
    }

    fn scheme(&self) -> SignatureScheme {
        SignatureScheme::ECDSA_NISTP521_SHA512
    }
}

/// It signs just as a plain RSA key does with PSS, under other numbers.
#[derive(Debug)]
struct RsaPss(Arc<dyn SigningKey>, Option<Hash>);

impl SigningKey for RsaPss {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        let &(scheme, _, method) = SCHEMES.iter().find(|(scheme, kind, method)| {
            *kind == KeyKind::RsaPss
                && offered.contains(scheme)
                && self.1.is_none_or(|hash| *method == Method::Pss(hash))
        })?;
        let &(plain, ..) = SCHEMES.iter().find(|known| (known.1, known.2) == (KeyKind::Rsa, method))?;
        Some(Box::new(Renumbered(self.0.choose_scheme(&[plain])?, scheme)))
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::RSA
    }
}

#[derive(Debug)]
struct Renumbered(Box<dyn Signer>, SignatureScheme);

impl Signer for Renumbered {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        self.0.sign(message)
    }

    fn scheme(&self) -> SignatureScheme {
        self.1
    }
}
