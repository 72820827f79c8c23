//! A server process that cleans up after a conversion, however that ends.

use std::time::Duration;

use postgres_protocol::escape::escape_literal;
use tokio::time::sleep;

use super::connection::answered;
use super::{Connection, SILENCE, Session};
use crate::model::Result;

/// Dropping it closes the connection. The server process goes on until the table is clean.
pub(crate) struct Guardian {
    _connection: Connection,
}

impl Guardian {
    /// Returns once `spare` guards `table`, whose conversion lock `session` holds.
    pub async fn start(session: &Session, spare: Session, table: u32, max_stall: Duration) -> Result<Self> {
        let (pid, connection) = (spare.pid, spare.worker);
        let (stall, leftovers) = (max_stall.as_millis(), escape_literal(sql!("convert/leftover_list")));
        let settings = format!(
            "SET client_connection_check_interval = 0; SET synchronous_commit TO DEFAULT; SET pgretire.\"table\" = {table}; \
             SET pgretire.max_stall_ms = {stall}; SET pgretire.leftovers = {leftovers}"
        );
        connection.run(&settings).await?;
        connection.send(sql!("convert/guardian")).await;
        answered(SILENCE, async {
            while !session.row(sql!("convert/guardian_is_running"), &[&pid]).await?.get::<_, bool>(0) {
                sleep(Duration::from_millis(2)).await;
            }
            Ok(())
        })
        .await?;
        Ok(Self { _connection: connection })
    }
}
