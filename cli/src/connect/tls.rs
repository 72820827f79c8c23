//! What each `sslmode` means, and the certificates that it needs.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rustls::ClientConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::parameters::Parameters;
use super::verifier::Verifier;

pub(super) struct Tls {
    attempts: (SslMode, Option<SslMode>),
    connector: MakeRustlsConnect,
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
        let roots = match parameters.file("sslrootcert", ".postgresql/root.crt") {
            _ if system => Some(rustls_native_certs::load_native_certs().certs),
            Some(path) if attempts.0 == SslMode::Require => Some(certificates(&path)?),
            None if mode.starts_with("verify") => bail!(
                "sslmode={mode} needs the authority's certificate: set sslrootcert to its file \
                 or to `system`, or put it in ~/.postgresql/root.crt"
            ),
            _ => None,
        };
        ensure!(
            roots.is_none() || parameters.file("sslcrl", ".postgresql/root.crl").is_none(),
            "pgretire cannot check the revocation list in ~/.postgresql/root.crl"
        );
        let config = client_config(parameters, roots, mode)?;
        Ok(Self { attempts, connector: MakeRustlsConnect::new(config) })
    }

    /// How to try a TCP host first, and how to try it again if that fails.
    pub(super) fn attempts(&self) -> (SslMode, Option<SslMode>) {
        self.attempts
    }

    pub(super) fn connector(&self) -> MakeRustlsConnect {
        self.connector.clone()
    }
}

fn client_config(
    parameters: &Parameters,
    roots: Option<Vec<CertificateDer<'static>>>,
    mode: &str,
) -> Result<ClientConfig> {
    #[allow(deprecated, reason = "ring lacks only post-quantum key exchange, and is far quicker to build than aws-lc")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let algorithms = provider.signature_verification_algorithms;
    let verifier = Verifier::new(roots, mode == "verify-full", algorithms);
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match parameters.file("sslcert", ".postgresql/postgresql.crt") {
        Some(certificate) if mode != "disable" => {
            let key = parameters.file("sslkey", ".postgresql/postgresql.key");
            let key = key.context("a client certificate needs its key: set sslkey")?;
            // The parser's own error may quote a line of the key.
            let key = PrivateKeyDer::from_pem_file(&key)
                .ok()
                .with_context(|| format!("cannot read an unencrypted PEM key from {key:?}"))?;
            builder
                .with_client_auth_cert(certificates(&certificate)?, key)
                .with_context(|| format!("cannot use the client certificate {certificate:?}"))?
        }
        _ => builder.with_no_client_auth(),
    };
    // Required by sslnegotiation=direct.
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(config)
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read certificates from {path:?}"))?;
    ensure!(!found.is_empty(), "{path:?} holds no PEM certificate");
    Ok(found)
}
