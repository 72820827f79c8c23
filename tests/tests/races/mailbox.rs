//! The far end of the outbox, which all sweepers of a history deliver to.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard};

use pgretire::{BoxError, Handler, Item, async_trait};

use crate::actor::Gate;

pub const QUEUE: &str = "batch_objects";

#[derive(Clone, Default)]
pub struct Mailbox(Arc<Mutex<Contents>>);

#[derive(Default)]
pub struct Contents {
    pub delivered: Vec<String>,
    /// A key of which two batches were being handled at once.
    pub overlap: Option<String>,
    pub fail_next: bool,
    in_flight: HashSet<String>,
}

impl Mailbox {
    pub fn open(&self) -> MutexGuard<'_, Contents> {
        self.0.lock().unwrap()
    }
}

/// One sweeper's handler.
pub struct Courier {
    pub mailbox: Mailbox,
    pub gate: Gate,
}

#[async_trait]
impl Handler for Courier {
    async fn handle(&self, key: &str, items: &[Item]) -> Result<Vec<(i64, BoxError)>, BoxError> {
        let _flight = Flight::begin(&self.mailbox, key);
        self.gate.pass(None).await;
        // Lets another batch of the key start, if the sweeper would allow one.
        tokio::task::yield_now().await;
        let mut contents = self.mailbox.open();
        if std::mem::take(&mut contents.fail_next) {
            return Err("the store is down".into());
        }
        contents.delivered.extend(items.iter().map(|item| item.payload.clone()));
        Ok(Vec::new())
    }
}

/// Ends also when the handler is dropped.
struct Flight<'a>(&'a Mailbox, &'a str);

impl<'a> Flight<'a> {
    fn begin(mailbox: &'a Mailbox, key: &'a str) -> Self {
        let mut contents = mailbox.open();
        if !contents.in_flight.insert(key.to_owned()) {
            contents.overlap = Some(key.to_owned());
        }
        Self(mailbox, key)
    }
}

impl Drop for Flight<'_> {
    fn drop(&mut self) {
        self.0.open().in_flight.remove(self.1);
    }
}
