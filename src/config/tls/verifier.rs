//! Checks the certificate of a client, or of a server that this one has dialed.
//!
//! As in Redis, the host that was dialed need not be named in it: Sentinel points replicas at addresses.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_name;
use rustls::pki_types::{CertificateDer, ServerName, TrustAnchor, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, OtherError, SignatureScheme,
};
use webpki::{EndEntityCert, KeyUsage};

use super::certificate::{Certificate, Original, Role};
use super::signature::SCHEMES;

/// The certificates that are trusted, as stand-ins.
#[derive(Debug, Default)]
pub struct Trusted {
    authorities: Vec<TrustAnchor<'static>>,
    /// Each says that it is no authority, and so vouches only for itself.
    leaves: Vec<(CertificateDer<'static>, TrustAnchor<'static>)>,
}

impl Trusted {
    /// `None` if it is malformed.
    pub fn add(&mut self, original: CertificateDer<'static>) -> Option<()> {
        let certificate = Certificate::parse(&original)?;
        let anchor = webpki::anchor_from_trusted_cert(&certificate.stand_in(Role::Issuer)?).ok()?.to_owned();
        match certificate.is_only_leaf() {
            true => self.leaves.push((original, anchor)),
            false => self.authorities.push(anchor),
        }
        Some(())
    }

    pub fn is_empty(&self) -> bool {
        self.authorities.is_empty() && self.leaves.is_empty()
    }

    /// Returns the leaf's stand-in.
    fn verify(
        &self,
        original: &CertificateDer,
        intermediates: &[CertificateDer],
        usage: KeyUsage,
        now: UnixTime,
    ) -> Result<CertificateDer<'static>, Error> {
        let stand_in = |original, role| Certificate::parse(original)?.stand_in(role);
        let leaf = stand_in(original, Role::Leaf).ok_or(CertificateError::BadEncoding)?;
        let issuers: Vec<_> =
            intermediates.iter().filter_map(|issuer| stand_in(issuer, Role::Issuer)).collect();
        let verify_against = |anchors| {
            let leaf = EndEntityCert::try_from(&leaf)?;
            leaf.verify_for_usage(&[&Original], anchors, &issuers, now, usage, None, None).map(drop)
        };
        let verdict = verify_against(&self.authorities).or_else(|error| {
            let listed = self.leaves.iter().find(|(listed, _)| listed == original).ok_or(error)?;
            verify_against(std::slice::from_ref(&listed.1))
        });
        verdict.map_err(explain)?;
        Ok(leaf)
    }
}

/// The kind decides which alert the peer gets.
fn explain(error: webpki::Error) -> CertificateError {
    match error {
        webpki::Error::UnknownIssuer => CertificateError::UnknownIssuer,
        webpki::Error::InvalidSignatureForPublicKey => CertificateError::BadSignature,
        webpki::Error::CertExpired { time, not_after } => {
            CertificateError::ExpiredContext { time, not_after }
        }
        webpki::Error::CertNotValidYet { time, not_before } => {
            CertificateError::NotValidYetContext { time, not_before }
        }
        other => CertificateError::Other(OtherError(Arc::new(other))),
    }
}

#[derive(Debug)]
pub struct PeerVerifier {
    pub trusted: Trusted,
    /// What a server's certificate must name, if anything.
    pub name: Option<ServerName<'static>>,
    /// Whether a client may come without a certificate.
    pub is_optional: bool,
}

type Verdict = Result<HandshakeSignatureValid, Error>;

fn verify_handshake(
    message: &[u8],
    signer: &CertificateDer,
    signed: &DigitallySignedStruct,
    is_tls13: bool,
) -> Verdict {
    match Certificate::parse(signer).and_then(|signer| signer.public_key()) {
        Some(key) if key.verifies_handshake(signed.scheme, is_tls13, message, signed.signature()) => {
            Ok(HandshakeSignatureValid::assertion())
        }
        _ => Err(CertificateError::BadSignature.into()),
    }
}

/// The same in both of rustls's traits.
macro_rules! handshake_methods {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            signer: &CertificateDer,
            signed: &DigitallySignedStruct,
        ) -> Verdict {
            verify_handshake(message, signer, signed, false)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            signer: &CertificateDer,
            signed: &DigitallySignedStruct,
        ) -> Verdict {
            verify_handshake(message, signer, signed, true)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            SCHEMES.map(|(scheme, ..)| scheme).into()
        }
    };
}

impl ServerCertVerifier for PeerVerifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        intermediates: &[CertificateDer],
        _dialed: &ServerName,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let leaf = self.trusted.verify(own, intermediates, KeyUsage::server_auth(), now)?;
        self.name
            .iter()
            .try_for_each(|name| verify_server_name(&ParsedCertificate::try_from(&leaf)?, name))?;
        Ok(ServerCertVerified::assertion())
    }

    handshake_methods!();
}

impl ClientCertVerifier for PeerVerifier {
    fn client_auth_mandatory(&self) -> bool {
        !self.is_optional
    }

    /// Naming a whole directory of authorities would swell every handshake.
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        own: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.trusted.verify(own, intermediates, KeyUsage::client_auth(), now)?;
        Ok(ClientCertVerified::assertion())
    }

    handshake_methods!();
}
