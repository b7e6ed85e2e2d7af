//! Checks signatures, on certificates and in handshakes. ring does those that it can, and RustCrypto the rest.

use der::Decode;
use der::asn1::ObjectIdentifier;
use p521::ecdsa::signature::hazmat::PrehashVerifier;
use rsa::pkcs1::DecodeRsaPublicKey;
use rsa::traits::PublicKeyParts;
use rustls::SignatureScheme;
use rustls::pki_types::{SignatureVerificationAlgorithm, alg_id};
use sha2::{Digest, Sha256, Sha384, Sha512};
use webpki::ring;

use super::certificate::{bits, contents, elements};

const RSA: &str = "1.2.840.113549.1.1.1";
const RSA_PSS: &str = "1.2.840.113549.1.1.10";
const MIN_RSA_BITS: u32 = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hash {
    Sha256,
    Sha384,
    Sha512,
}

impl Hash {
    fn of(self, message: &[u8]) -> Vec<u8> {
        match self {
            Hash::Sha256 => Sha256::digest(message).to_vec(),
            Hash::Sha384 => Sha384::digest(message).to_vec(),
            Hash::Sha512 => Sha512::digest(message).to_vec(),
        }
    }

    /// The one that the parameters of RSA-PSS name. Without any it is SHA-1, which is not taken.
    fn of_pss(parameters: &[u8]) -> Option<Hash> {
        let field = elements(parameters)?.into_iter().find(|field| field[0] == 0xa0)?;
        match &*identify(contents(field)?)?.0 {
            "2.16.840.1.101.3.4.2.1" => Some(Hash::Sha256),
            "2.16.840.1.101.3.4.2.2" => Some(Hash::Sha384),
            "2.16.840.1.101.3.4.2.3" => Some(Hash::Sha512),
            _ => None,
        }
    }
}

/// An algorithm's object identifier, and its parameters.
fn identify(algorithm: &[u8]) -> Option<(String, Option<&[u8]>)> {
    let fields = elements(algorithm)?;
    Some((<ObjectIdentifier>::from_der(fields.first()?).ok()?.to_string(), fields.get(1).copied()))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Pkcs1(Hash),
    /// With a salt as long as the hash, as in a handshake.
    Pss(Hash),
    PssWithAnySalt(Hash),
    Ecdsa(Hash),
    Ed25519,
}

impl Method {
    /// From a certificate's signature algorithm.
    pub fn parse(algorithm: &[u8]) -> Option<Method> {
        let (name, parameters) = identify(algorithm)?;
        Some(match &*name {
            "1.2.840.113549.1.1.11" => Method::Pkcs1(Hash::Sha256),
            "1.2.840.113549.1.1.12" => Method::Pkcs1(Hash::Sha384),
            "1.2.840.113549.1.1.13" => Method::Pkcs1(Hash::Sha512),
            RSA_PSS => Method::PssWithAnySalt(Hash::of_pss(parameters?)?),
            "1.2.840.10045.4.3.2" => Method::Ecdsa(Hash::Sha256),
            "1.2.840.10045.4.3.3" => Method::Ecdsa(Hash::Sha384),
            "1.2.840.10045.4.3.4" => Method::Ecdsa(Hash::Sha512),
            "1.3.101.112" => Method::Ed25519,
            _ => return None,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyKind {
    Rsa,
    /// An RSA key that is for PSS alone.
    RsaPss,
    P256,
    P384,
    P521,
    Ed25519,
}

/// Those that a handshake may be signed with, the preferred first. rustls has no names for three of them.
#[rustfmt::skip]
pub const SCHEMES: [(SignatureScheme, KeyKind, Method); 13] = [
    (SignatureScheme::ECDSA_NISTP256_SHA256, KeyKind::P256, Method::Ecdsa(Hash::Sha256)),
    (SignatureScheme::ECDSA_NISTP384_SHA384, KeyKind::P384, Method::Ecdsa(Hash::Sha384)),
    (SignatureScheme::ECDSA_NISTP521_SHA512, KeyKind::P521, Method::Ecdsa(Hash::Sha512)),
    (SignatureScheme::ED25519, KeyKind::Ed25519, Method::Ed25519),
    (SignatureScheme::RSA_PSS_SHA256, KeyKind::Rsa, Method::Pss(Hash::Sha256)),
    (SignatureScheme::RSA_PSS_SHA384, KeyKind::Rsa, Method::Pss(Hash::Sha384)),
    (SignatureScheme::RSA_PSS_SHA512, KeyKind::Rsa, Method::Pss(Hash::Sha512)),
    (SignatureScheme::Unknown(0x0809), KeyKind::RsaPss, Method::Pss(Hash::Sha256)),
    (SignatureScheme::Unknown(0x080a), KeyKind::RsaPss, Method::Pss(Hash::Sha384)),
    (SignatureScheme::Unknown(0x080b), KeyKind::RsaPss, Method::Pss(Hash::Sha512)),
    (SignatureScheme::RSA_PKCS1_SHA256, KeyKind::Rsa, Method::Pkcs1(Hash::Sha256)),
    (SignatureScheme::RSA_PKCS1_SHA384, KeyKind::Rsa, Method::Pkcs1(Hash::Sha384)),
    (SignatureScheme::RSA_PKCS1_SHA512, KeyKind::Rsa, Method::Pkcs1(Hash::Sha512)),
];

pub struct PublicKey<'a> {
    pub kind: KeyKind,
    /// An RSA-PSS key may be bound to one.
    pub only_hash: Option<Hash>,
    bytes: &'a [u8],
}

impl<'a> PublicKey<'a> {
    /// From a `SubjectPublicKeyInfo`.
    pub fn parse(info: &'a [u8]) -> Option<PublicKey<'a>> {
        let [algorithm, key] = elements(info)?[..] else { return None };
        let others = [
            (alg_id::ECDSA_P256, KeyKind::P256),
            (alg_id::ECDSA_P384, KeyKind::P384),
            (alg_id::ECDSA_P521, KeyKind::P521),
            (alg_id::ED25519, KeyKind::Ed25519),
        ];
        let (name, parameters) = identify(algorithm)?;
        let (kind, only_hash) = match (&*name, parameters) {
            (RSA, _) => (KeyKind::Rsa, None),
            (RSA_PSS, None) => (KeyKind::RsaPss, None),
            (RSA_PSS, Some(parameters)) => (KeyKind::RsaPss, Some(Hash::of_pss(parameters)?)),
            _ => (others.iter().find(|(id, _)| Some(id.as_ref()) == contents(algorithm))?.1, None),
        };
        Some(PublicKey { kind, only_hash, bytes: bits(key)? })
    }

    pub fn verifies_handshake(
        &self,
        scheme: SignatureScheme,
        is_tls13: bool,
        message: &[u8],
        signature: &[u8],
    ) -> bool {
        SCHEMES.iter().find(|(known, ..)| *known == scheme).is_some_and(|&(_, kind, method)| {
            let is_allowed = match method {
                Method::Pkcs1(_) if is_tls13 => false,
                // There the scheme names only the hash, and not the curve.
                Method::Ecdsa(_) if !is_tls13 => true,
                _ => kind == self.kind,
            };
            is_allowed && self.verifies(method, message, signature)
        })
    }

    pub fn verifies(&self, method: Method, message: &[u8], signature: &[u8]) -> bool {
        use {Hash::*, KeyKind::*};
        let by_ring = |algorithm: &dyn SignatureVerificationAlgorithm| {
            algorithm.verify_signature(self.bytes, message, signature).is_ok()
        };
        macro_rules! on_curve {
            ($curve:ident, $hash:expr) => {{
                let key = $curve::ecdsa::VerifyingKey::from_sec1_bytes(self.bytes);
                let signature = $curve::ecdsa::Signature::from_der(signature);
                key.and_then(|key| key.verify_prehash(&$hash.of(message), &signature?)).is_ok()
            }};
        }
        match (self.kind, method) {
            (_, Method::Pss(hash) | Method::PssWithAnySalt(hash))
                if self.only_hash.is_some_and(|only| only != hash) =>
            {
                false
            }
            (Rsa, Method::Pkcs1(Sha256)) => by_ring(ring::RSA_PKCS1_2048_8192_SHA256),
            (Rsa, Method::Pkcs1(Sha384)) => by_ring(ring::RSA_PKCS1_2048_8192_SHA384),
            (Rsa, Method::Pkcs1(Sha512)) => by_ring(ring::RSA_PKCS1_2048_8192_SHA512),
            (Rsa | RsaPss, Method::Pss(Sha256)) => by_ring(ring::RSA_PSS_2048_8192_SHA256_LEGACY_KEY),
            (Rsa | RsaPss, Method::Pss(Sha384)) => by_ring(ring::RSA_PSS_2048_8192_SHA384_LEGACY_KEY),
            (Rsa | RsaPss, Method::Pss(Sha512)) => by_ring(ring::RSA_PSS_2048_8192_SHA512_LEGACY_KEY),
            (Rsa | RsaPss, Method::PssWithAnySalt(hash)) => {
                self.verify_any_salt(hash, message, signature).is_some()
            }
            (P256, Method::Ecdsa(Sha256)) => by_ring(ring::ECDSA_P256_SHA256),
            (P256, Method::Ecdsa(Sha384)) => by_ring(ring::ECDSA_P256_SHA384),
            (P256, Method::Ecdsa(Sha512)) => on_curve!(p256, Sha512),
            (P384, Method::Ecdsa(Sha256)) => by_ring(ring::ECDSA_P384_SHA256),
            (P384, Method::Ecdsa(Sha384)) => by_ring(ring::ECDSA_P384_SHA384),
            (P384, Method::Ecdsa(Sha512)) => on_curve!(p384, Sha512),
            (P521, Method::Ecdsa(hash)) => on_curve!(p521, hash),
            (Ed25519, Method::Ed25519) => by_ring(ring::ED25519),
            _ => false,
        }
    }

    fn verify_any_salt(&self, hash: Hash, message: &[u8], signature: &[u8]) -> Option<()> {
        use rsa::pss::{Signature, VerifyingKey};
        let key = rsa::PublicKey::from_pkcs1_der(self.bytes)
            .ok()
            .filter(|key| key.n().bit_width() >= MIN_RSA_BITS)?;
        let (digest, signature) = (hash.of(message), Signature::try_from(signature).ok()?);
        let verdict = match hash {
            Hash::Sha256 => {
                VerifyingKey::<Sha256>::new_with_auto_salt_len(key).verify_prehash(&digest, &signature)
            }
            Hash::Sha384 => {
                VerifyingKey::<Sha384>::new_with_auto_salt_len(key).verify_prehash(&digest, &signature)
            }
            Hash::Sha512 => {
                VerifyingKey::<Sha512>::new_with_auto_salt_len(key).verify_prehash(&digest, &signature)
            }
        };
        verdict.ok()
    }
}
