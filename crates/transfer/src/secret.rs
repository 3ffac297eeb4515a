//! The secret, and all that is derived from it: proofs for the handshake, and the key that TLS pins.

#![forbid(unsafe_code)]

use std::sync::Arc;

use ring::hmac;
use ring::rand::{self, SystemRandom};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, CryptoProvider};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::sign::CertifiedKey;
use rustls::version::TLS13;
use rustls::{
    CertificateError, ClientConfig, ClientConnection, Connection, DigitallySignedStruct,
    ServerConfig, ServerConnection, SignatureScheme,
};

use crate::ErrorKind;
use crate::error::{Result, ensure};
use crate::wire::Digest;

/// A recorded handshake lets its holder test guesses at leisure, so short secrets are refused.
const SHORTEST: usize = 16;
/// What precedes the seed in an Ed25519 key's PKCS #8 form (RFC 8410).
const KEY_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

#[derive(Clone)]
pub struct Secret(pub Digest);

pub fn random<const N: usize>() -> [u8; N]
where
    [u8; N]: rand::RandomlyConstructable,
{
    rand::generate(&SystemRandom::new()).expect("Linux always has random bytes").expose()
}

impl Secret {
    pub fn from_user(bytes: &[u8]) -> Result<Self> {
        ensure!(bytes.len() >= SHORTEST, Invalid, "a secret needs at least {SHORTEST} bytes");
        Ok(Self(Self([0; 32]).sign(bytes)))
    }

    pub fn sign(&self, message: &[u8]) -> Digest {
        hmac::sign(&self.key(), message).as_ref().try_into().expect("SHA-256 gives 32 bytes")
    }

    pub fn verify(&self, message: &[u8], proof: &Digest) -> Result<()> {
        hmac::verify(&self.key(), message, proof).map_err(|_| wrong_secret())
    }

    fn key(&self) -> hmac::Key {
        hmac::Key::new(hmac::HMAC_SHA256, &self.0)
    }

    pub fn tls_server(&self) -> Result<Connection, rustls::Error> {
        let identity = AlwaysResolvesServerRawPublicKeys::new(self.identity()?.into());
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(identity));
        config.send_tls13_tickets = 0;
        Ok(ServerConnection::new(config.into())?.into())
    }

    pub fn tls_client(&self) -> Result<Connection, rustls::Error> {
        let config = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Pinned(self.identity()?.cert.remove(0))))
            .with_no_client_auth();
        let name = ServerName::try_from("seamweld.invalid").expect("this is a well-formed name");
        Ok(ClientConnection::new(config.into(), name)?.into())
    }

    /// The server's key, which only those who know the secret can derive.
    fn identity(&self) -> Result<CertifiedKey, rustls::Error> {
        let der = PrivatePkcs8KeyDer::from([KEY_PREFIX, &self.sign(b"tls identity")].concat());
        let key = crypto::ring::sign::any_eddsa_type(&der)?;
        let public = key.public_key().expect("an Ed25519 key has a public half").to_vec();
        Ok(CertifiedKey::new(vec![public.into()], key))
    }
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange; docs/security.md says so")]
fn provider() -> Arc<CryptoProvider> {
    let cipher_suites = vec![crypto::ring::cipher_suite::TLS13_AES_128_GCM_SHA256];
    Arc::new(CryptoProvider { cipher_suites, ..crypto::ring::default_provider() })
}

fn wrong_secret() -> crate::Error {
    ErrorKind::Denied.because("the secret is wrong")
}

impl From<rustls::Error> for crate::Error {
    fn from(error: rustls::Error) -> Self {
        match error {
            rustls::Error::InvalidCertificate(_) => wrong_secret(),
            _ => ErrorKind::PeerLost.because(error),
        }
    }
}

/// Accepts exactly one raw public key (RFC 7250).
#[derive(Debug)]
struct Pinned(CertificateDer<'static>);

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        key: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let known = (*key == self.0).then(ServerCertVerified::assertion);
        known.ok_or(CertificateError::UnknownIssuer.into())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(rustls::PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        key: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let (key, algorithms) = (key.as_ref().into(), provider().signature_verification_algorithms);
        crypto::verify_tls13_signature_with_raw_key(message, &key, signature, &algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }

    fn requires_raw_public_keys(&self) -> bool {
        true
    }
}
