//! The operator's calls: each is a command of the `pgretire` binary too.

mod approve;
mod check;
mod convert;
mod exports;
mod fleet;
mod holds;
mod propose;
mod prospects;
mod shorten;
mod status;
mod validate;

use crate::db::Session;
use crate::model::{Error, Result};
use crate::schedule::Engine;

impl Engine {
    /// A session on a database whose registry is this release's.
    async fn migrated_session(&self) -> Result<Session> {
        let session = self.session().await?;
        self.schema.require(&session).await?;
        Ok(session)
    }

    /// Whether the registry is installed. One of another version is an error.
    async fn is_migrated(&self, session: &Session) -> Result<bool> {
        match self.schema.require(session).await {
            Ok(()) => Ok(true),
            Err(Error::NotMigrated { found: 0, .. }) => Ok(false),
            Err(error) => Err(error),
        }
    }
}
