//! Reads a private key from PEM, plain or in either of the two ways that OpenSSL encrypts one.

use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockCipherDecrypt, BlockModeDecrypt, KeyInit, KeyIvInit};
use der::Decode;
use md5::{Digest, Md5};
use pkcs8::EncryptedPrivateKeyInfoRef;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;

use crate::config::values::Parsed;

const ENCRYPTED: &str = "ENCRYPTED PRIVATE KEY-----";

/// `setting` names the password.
pub fn parse(text: &str, password: &str, setting: &str) -> Parsed<PrivateKeyDer<'static>> {
    // The PEM reader knows neither that label nor headers.
    let relabelled = text.replace(ENCRYPTED, "PRIVATE KEY-----");
    let bare: Vec<_> = relabelled.lines().filter(|line| !line.contains(':')).collect();
    let key = PrivateKeyDer::from_pem_slice(bare.join("\n").as_bytes());
    let key = key.map_err(|_| "it holds no PEM key, encrypted or unencrypted; `openssl pkey` writes one")?;
    let plain = match text.lines().find_map(|line| line.strip_prefix("DEK-Info:")) {
        None if !text.contains(ENCRYPTED) => return Ok(key),
        _ if password.is_empty() => return Err(format!("the key is encrypted; set {setting}")),
        None => decrypt_pkcs8(key.secret_der(), password),
        Some(header) => decrypt_traditional(key.secret_der(), header.trim(), password),
    };
    plain
        .and_then(|plain| plain.try_into().ok())
        .ok_or_else(|| format!("{setting} does not decrypt it, or its cipher is not AES-CBC or triple DES"))
}

fn decrypt_pkcs8(encrypted: &[u8], password: &str) -> Option<Vec<u8>> {
    Some(EncryptedPrivateKeyInfoRef::from_der(encrypted).ok()?.decrypt(password).ok()?.as_bytes().into())
}

fn decrypt_traditional(encrypted: &[u8], header: &str, password: &str) -> Option<Vec<u8>> {
    let (cipher, iv) = header.split_once(',')?;
    let decrypt = match cipher {
        "AES-128-CBC" => decrypt_cbc::<aes::Aes128>,
        "AES-192-CBC" => decrypt_cbc::<aes::Aes192>,
        "AES-256-CBC" => decrypt_cbc::<aes::Aes256>,
        "DES-EDE3-CBC" => decrypt_cbc::<des::TdesEde3>,
        _ => return None,
    };
    decrypt(encrypted, &hex::decode(iv).ok()?, password)
}

/// The key is a chain of MD5 digests of the password, salted with the start of the IV.
fn decrypt_cbc<C: BlockCipherDecrypt + KeyInit>(
    encrypted: &[u8],
    iv: &[u8],
    password: &str,
) -> Option<Vec<u8>> {
    let salted = [password.as_bytes(), iv.get(..8)?].concat();
    let first = Md5::digest(&salted);
    let key = [first, Md5::digest([&first[..], &salted].concat())].concat();
    let decryptor = cbc::Decryptor::<C>::new_from_slices(&key[..C::key_size()], iv).ok()?;
    decryptor.decrypt_padded::<Pkcs7>(&mut encrypted.to_vec()).ok().map(Vec::from)
}
