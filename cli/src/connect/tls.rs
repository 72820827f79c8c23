//! What each `sslmode` means, and the certificates that it needs.

use std::convert::Infallible;
use std::io;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::BoxFuture;
use rustls::AlertDescription::{HandshakeFailure, ProtocolVersion};
use rustls::ClientConfig;
use rustls::Error::{AlertReceived, PeerIncompatible};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_postgres::Socket;
use tokio_postgres::config::SslMode;
use tokio_postgres::tls::{MakeTlsConnect, TlsConnect};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::parameters::Parameters;
use super::verifier::{Verifier, public_key};

type Stream = <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream;

const SUPPORTED: &str = "pgretire needs TLS 1.2 or 1.3 with an RSA, P-256, P-384 or Ed25519 certificate, and has no \
                         P-521. Change the server's certificate or ssl_ecdh_curve, or set sslmode=disable";

#[derive(Clone)]
pub(super) struct Tls {
    parameters: Arc<Parameters>,
    mode: String,
    attempts: (SslMode, Option<SslMode>),
}

impl Tls {
    pub(super) fn new(parameters: &Parameters) -> Result<Self> {
        let system = parameters.get("sslrootcert") == Some("system");
        let default = if system { "verify-full" } else { "prefer" };
        let mode = parameters.get("sslmode").unwrap_or(default);
        let attempts = match mode {
            "disable" => (SslMode::Disable, None),
            "allow" => (SslMode::Disable, Some(SslMode::Require)),
            "prefer" => (SslMode::Prefer, Some(SslMode::Disable)),
            "require" | "verify-ca" | "verify-full" => (SslMode::Require, None),
            _ => bail!("sslmode must be disable, allow, prefer, require, verify-ca or verify-full"),
        };
        ensure!(
            !system || mode == "verify-full",
            "sslrootcert=system needs sslmode=verify-full: anyone can get a certificate for \
             some name from a public authority"
        );
        ensure!(
            parameters.get("sslnegotiation") != Some("direct") || attempts.0 == SslMode::Require,
            "sslnegotiation=direct needs sslmode=require, verify-ca or verify-full"
        );
        let tls = Self { parameters: Arc::new(parameters.clone()), mode: mode.to_owned(), attempts };
        tls.client_config()?;
        Ok(tls)
    }

    /// How to try a TCP host first, and how to try it again if that is refused.
    pub(super) fn attempts(&self) -> (SslMode, Option<SslMode>) {
        self.attempts
    }

    /// Reads the files for every handshake, so that a running daemon picks up a renewed certificate.
    fn client_config(&self) -> Result<ClientConfig> {
        #[allow(deprecated, reason = "ring is far quicker to build than aws-lc")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let algorithms = provider.signature_verification_algorithms;
        let verifier = Verifier::new(self.roots()?, self.mode == "verify-full", algorithms);
        let identity = self.identity(&provider)?;
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match identity {
            Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))),
            None => builder.with_no_client_auth(),
        };
        // Required by sslnegotiation=direct.
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        config.enable_sni = self.parameters.get("sslsni") != Some("0");
        Ok(config)
    }

    fn roots(&self) -> Result<Option<Vec<CertificateDer<'static>>>> {
        let Self { parameters, mode, attempts } = self;
        let roots = match parameters.file("sslrootcert", ".postgresql/root.crt") {
            Some(path) if path == Path::new("system") => rustls_native_certs::load_native_certs().certs,
            Some(path) if attempts.0 == SslMode::Require => certificates(&path)?,
            None if mode.starts_with("verify") => bail!(
                "sslmode={mode} needs the authority's certificate: set sslrootcert to its file \
                 or to `system`, or put it in ~/.postgresql/root.crt"
            ),
            _ => return Ok(None),
        };
        ensure!(
            parameters.file("sslcrl", ".postgresql/root.crl").is_none(),
            "pgretire cannot check the revocation list in ~/.postgresql/root.crl"
        );
        Ok(Some(roots))
    }

    /// The client's certificate and key.
    fn identity(&self, provider: &CryptoProvider) -> Result<Option<CertifiedKey>> {
        let certificate = self.parameters.file("sslcert", ".postgresql/postgresql.crt");
        let Some(certificate) = certificate.filter(|_| self.mode != "disable") else { return Ok(None) };
        let path = self.parameters.file("sslkey", ".postgresql/postgresql.key");
        let path = path.context("a client certificate needs its key: set sslkey")?;
        // The parser's own error may quote a line of the key.
        let key = PrivateKeyDer::from_pem_file(&path).ok();
        let key = key.with_context(|| format!("cannot read an unencrypted PEM key from {path:?}"))?;
        let key = provider.key_provider.load_private_key(key).ok();
        let key = key.with_context(|| format!("{path:?} is not an RSA, P-256, P-384 or Ed25519 key"))?;
        // Compared here, since rustls would refuse a version 1 certificate.
        let chain = certificates(&certificate)?;
        let wanted = public_key(&chain[0]).with_context(|| format!("cannot use the certificate {certificate:?}"))?;
        ensure!(key.public_key().is_none_or(|own| own == wanted), "{path:?} is not the key of {certificate:?}");
        Ok(Some(CertifiedKey::new(chain, key)))
    }
}

impl MakeTlsConnect<Socket> for Tls {
    type Stream = Stream;
    type TlsConnect = Handshake;
    type Error = Infallible;

    fn make_tls_connect(&mut self, host: &str) -> Result<Handshake, Infallible> {
        Ok(Handshake { tls: self.clone(), host: host.to_owned() })
    }
}

/// Begun only once a server has agreed to TLS.
pub(super) struct Handshake {
    tls: Tls,
    host: String,
}

impl TlsConnect<Socket> for Handshake {
    type Stream = Stream;
    type Error = anyhow::Error;
    type Future = BoxFuture<'static, Result<Stream>>;

    fn connect(self, socket: Socket) -> Self::Future {
        Box::pin(async move {
            let mut rustls = MakeRustlsConnect::new(self.tls.client_config()?);
            let handshake = MakeTlsConnect::<Socket>::make_tls_connect(&mut rustls, &self.host)?;
            handshake.connect(socket).await.map_err(explain)
        })
    }
}

/// A server that has nothing in common with us says only that the handshake failed.
fn explain(error: io::Error) -> anyhow::Error {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(AlertReceived(HandshakeFailure | ProtocolVersion) | PeerIncompatible(_)) => {
            anyhow::anyhow!("{error}; {SUPPORTED}")
        }
        _ => error.into(),
    }
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read certificates from {path:?}"))?;
    ensure!(!found.is_empty(), "{path:?} holds no PEM certificate");
    Ok(found)
}
