//! An S3-compatible store, set up from the environment.

use std::time::Duration;

use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::{ClientConfigKey, RetryConfig};

/// The settings whose values must appear in no message.
const SECRETS: [AmazonS3ConfigKey; 3] =
    [AmazonS3ConfigKey::AccessKeyId, AmazonS3ConfigKey::SecretAccessKey, AmazonS3ConfigKey::Token];

pub(crate) struct Settings(AmazonS3Builder);

impl Settings {
    pub fn from_environment(bucket: &str) -> Self {
        // The engine tries again by itself, with the seal lifted meanwhile.
        let retry = RetryConfig { max_retries: 3, retry_timeout: Duration::from_secs(60), ..RetryConfig::default() };
        let builder = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry);
        // The default of 30 s is too short for a file on a slow link. The store has a limit of its own.
        Self(builder.with_config(AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), "1 day"))
    }

    pub fn secrets(&self) -> Vec<String> {
        let mut secrets: Vec<_> = SECRETS.iter().filter_map(|key| self.0.get_config_value(key)).collect();
        let endpoint = self.0.get_config_value(&AmazonS3ConfigKey::Endpoint).unwrap_or_default();
        secrets.extend(endpoint.split_once("://").and_then(|(_, rest)| Some(rest.rsplit_once('@')?.0.to_owned())));
        secrets.retain(|secret| !secret.is_empty());
        secrets
    }

    pub fn connect(&self) -> object_store::Result<AmazonS3> {
        // The HTTP client takes the process's provider, and panics without one. A host's own choice stands.
        #[allow(deprecated, reason = "it is the provider of the connections to PostgreSQL too")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        self.0.clone().build()
    }
}

/// A refusal's body may repeat the request, with its keys. Only its code is kept.
pub(crate) fn without_body(message: &str) -> String {
    let Some((before, body)) = message.split_once('<') else { return message.to_owned() };
    let code = body.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<')).map_or("", |(code, _)| code);
    format!("{before}{code}")
}
