//! Judging a server's certificate by libpq's rules, which differ from a browser's: the chain and
//! the name are checked separately, a self-signed certificate may be its own root, and the common
//! name counts where there is no alternative name.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::{Certificate, TbsCertificate, Version};

#[derive(Debug)]
pub(super) struct Verifier {
    /// `None` encrypts without asking who is there.
    roots: Option<(Vec<CertificateDer<'static>>, RootCertStore)>,
    check_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub(super) fn new(
        roots: Option<Vec<CertificateDer<'static>>>,
        check_name: bool,
        algorithms: WebPkiSupportedAlgorithms,
    ) -> Self {
        let roots = roots.map(|certificates| {
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates(certificates.iter().cloned());
            (certificates, store)
        });
        Self { roots, check_name, algorithms }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some((roots, store)) = &self.roots else {
            return Ok(ServerCertVerified::assertion());
        };
        let fields = fields(presented)?;
        if fields.version == Version::V1 {
            let advice = "an X.509 version 1 certificate cannot be verified; issue it again with a subjectAltName";
            return Err(Error::General(advice.to_owned()));
        }
        let parsed = ParsedCertificate::try_from(presented)?;
        if roots.contains(presented) {
            check_dates(&fields, now)?;
        } else {
            let all = self.algorithms.all;
            verify_server_cert_signed_by_trust_anchor(&parsed, store, intermediates, now, all)?;
        }
        if self.check_name && !has_only_common_name(&fields, &name.to_str()) {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        // rustls has no form of this for a bare key; see below.
        let key = fields(certificate)?.subject_public_key_info;
        let kind = key.algorithm.to_der().map_err(|_| CertificateError::BadEncoding)?;
        let for_scheme = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signature.scheme);
        let mut algorithms = for_scheme.flat_map(|(_, algorithms)| *algorithms);
        // The identifier comes without the two bytes that open its sequence.
        let algorithm = algorithms.find(|algorithm| kind.get(2..) == Some(algorithm.public_key_alg_id().as_ref()));
        let algorithm = algorithm.ok_or(CertificateError::BadSignature)?;
        let verified = algorithm.verify_signature(key.subject_public_key.raw_bytes(), message, signature.signature());
        verified.map_err(|_| CertificateError::BadSignature)?;
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        // By the bare key, since rustls cannot read the version 1 certificates that
        // `openssl x509 -req` writes, and sslmode=require has to accept any.
        crypto::verify_tls13_signature_with_raw_key(message, &public_key(certificate)?, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

pub(super) fn public_key(certificate: &CertificateDer<'_>) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    let key = fields(certificate)?.subject_public_key_info.to_der();
    Ok(key.map_err(|_| CertificateError::BadEncoding)?.into())
}

fn fields(certificate: &CertificateDer<'_>) -> Result<TbsCertificate, CertificateError> {
    let parsed = Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding)?;
    Ok(parsed.tbs_certificate)
}

fn check_dates(fields: &TbsCertificate, now: UnixTime) -> Result<(), CertificateError> {
    if now.as_secs() < fields.validity.not_before.to_unix_duration().as_secs() {
        Err(CertificateError::NotValidYet)
    } else if now.as_secs() > fields.validity.not_after.to_unix_duration().as_secs() {
        Err(CertificateError::Expired)
    } else {
        Ok(())
    }
}

fn has_only_common_name(fields: &TbsCertificate, host: &str) -> bool {
    let mut attributes = fields.subject.0.iter().flat_map(|part| part.0.iter());
    let common_name = attributes.find(|attribute| attribute.oid == COMMON_NAME);
    matches!(fields.get::<SubjectAltName>(), Ok(None))
        && common_name.is_some_and(|name| name.value.value().eq_ignore_ascii_case(host.as_bytes()))
}
