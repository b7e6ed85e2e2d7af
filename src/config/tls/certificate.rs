//! Takes certificates apart, and makes the stand-ins that webpki builds its paths from.
//!
//! webpki checks names, dates, purposes and constraints well, but keeps to what the public web allows: version 3,
//! no authority as a leaf, and fixed parameters of algorithms. So it is given stand-ins with the same contents in
//! the form that it wants. A stand-in's key is the original's whole key, its signature is the whole original, and
//! its algorithm is [`Original`], which checks the one against the other.

use der::asn1::AnyRef;
use der::{Decode, Encode, Reader, SliceReader, Tag};
use rustls::pki_types::{
    AlgorithmIdentifier, CertificateDer, InvalidSignature, SignatureVerificationAlgorithm,
};

use super::signature::{Method, PublicKey};

const BIT_STRING: u8 = 3;
const VERSION: u8 = 0xa0;
const EXTENSIONS: u8 = 0xa3;
const VERSION_3: &[u8] = &[VERSION, 3, 2, 1, 2];
/// The object identifier 2.5.29.19.
const BASIC_CONSTRAINTS: &[u8] = &[6, 3, 0x55, 0x1d, 19];
const TRUE: &[u8] = &[1, 1, 0xff];
/// The object identifier 2.999, which is set aside for examples. It never leaves this process.
const STAND_IN: &[u8] = &[6, 2, 0x88, 0x37];

/// What is inside one DER element.
pub fn contents(element: &[u8]) -> Option<&[u8]> {
    AnyRef::from_der(element).ok().map(AnyRef::value)
}

/// The elements inside one, each with its tag and length.
pub fn elements(element: &[u8]) -> Option<Vec<&[u8]>> {
    let (mut reader, mut found) = (SliceReader::new(contents(element)?).ok()?, Vec::new());
    while !reader.is_finished() {
        found.push(reader.tlv_bytes().ok()?);
    }
    Some(found)
}

/// The whole bytes of a bit string.
pub fn bits(element: &[u8]) -> Option<&[u8]> {
    contents(element).filter(|_| element[0] == BIT_STRING)?.strip_prefix(&[0])
}

fn wrap(tag: u8, parts: &[&[u8]]) -> Option<Vec<u8>> {
    let mut element = AnyRef::new(Tag::Sequence, &parts.concat()).ok()?.to_der().ok()?;
    element[0] = tag;
    Some(element)
}

fn sequence(parts: &[&[u8]]) -> Option<Vec<u8>> {
    wrap(0x30, parts)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Leaf,
    Issuer,
}

pub struct Certificate<'a> {
    whole: &'a [u8],
    signed: &'a [u8],
    algorithm: &'a [u8],
    signature: &'a [u8],
    serial: &'a [u8],
    /// The issuer, the dates and the subject.
    names_and_dates: [&'a [u8]; 3],
    key: &'a [u8],
    extensions: Vec<&'a [u8]>,
}

impl<'a> Certificate<'a> {
    pub fn parse(whole: &'a [u8]) -> Option<Certificate<'a>> {
        let [signed, algorithm, signature] = elements(whole)?[..] else { return None };
        let fields = elements(signed)?;
        let has_version = fields.first()?[0] == VERSION;
        let [serial, signed_algorithm, issuer, dates, subject, key, ref rest @ ..] =
            fields[has_version.into()..]
        else {
            return None;
        };
        let extensions = match rest.iter().filter(|field| field[0] == EXTENSIONS).collect::<Vec<_>>()[..] {
            [] => Vec::new(),
            [field] if fields[0] == VERSION_3 => elements(contents(field)?)?,
            _ => return None,
        };
        let (signature, names_and_dates) = (bits(signature)?, [issuer, dates, subject]);
        (signed_algorithm == algorithm).then_some(Certificate {
            whole,
            signed,
            algorithm,
            signature,
            serial,
            names_and_dates,
            key,
            extensions,
        })
    }

    pub fn public_key(&self) -> Option<PublicKey<'a>> {
        PublicKey::parse(self.key)
    }

    /// Whether it says that it is no authority.
    pub fn is_only_leaf(&self) -> bool {
        let allows_issuing =
            |extension| Some(elements(contents(elements(extension)?.last()?)?)?.first() == Some(&TRUE));
        let mut constraints = self.extensions.iter().filter(|extension| is_basic_constraints(extension));
        constraints.any(|extension| allows_issuing(extension) != Some(true))
    }

    pub fn stand_in(&self, role: Role) -> Option<CertificateDer<'static>> {
        let algorithm = sequence(&[STAND_IN])?;
        let key = sequence(&[&algorithm, &wrap(BIT_STRING, &[&[0], self.key])?])?;
        let mut extensions = self.extensions.clone();
        // As in OpenSSL, a certificate that may issue others may also be used itself.
        extensions.retain(|extension| role == Role::Issuer || !is_basic_constraints(extension));
        let extensions = wrap(EXTENSIONS, &[&sequence(&extensions)?])?;
        let names_and_dates = self.names_and_dates.concat();
        let signed = sequence(&[VERSION_3, self.serial, &algorithm, &names_and_dates, &key, &extensions])?;
        sequence(&[&signed, &algorithm, &wrap(BIT_STRING, &[&[0], self.whole])?]).map(CertificateDer::from)
    }
}

fn is_basic_constraints(extension: &[u8]) -> bool {
    contents(extension).is_some_and(|fields| fields.starts_with(BASIC_CONSTRAINTS))
}

/// The algorithm of stand-ins. It is sound only if every certificate in the path is one.
#[derive(Debug)]
pub struct Original;

impl SignatureVerificationAlgorithm for Original {
    fn verify_signature(&self, issuer_key: &[u8], _: &[u8], original: &[u8]) -> Result<(), InvalidSignature> {
        let is_valid = || {
            let Certificate { signed, algorithm, signature, .. } = Certificate::parse(original)?;
            PublicKey::parse(issuer_key)?.verifies(Method::parse(algorithm)?, signed, signature).then_some(())
        };
        is_valid().ok_or(InvalidSignature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        AlgorithmIdentifier::from_slice(STAND_IN)
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        AlgorithmIdentifier::from_slice(STAND_IN)
    }
}
