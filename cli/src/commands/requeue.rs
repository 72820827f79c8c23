//! `requeue`.

use anyhow::Result;
use serde_json::json;

use crate::args::{Global, Requeue};
use crate::exit::Exit;
use crate::output::words::count;
use crate::{output, service};

/// It needs no config file, since a queue's handler may live in another program.
pub async fn run(global: &Global, args: &Requeue) -> Result<Exit> {
    // `status` lists a queue among the sweeps, under this prefix.
    let queue = args.queue.strip_prefix("outbox:").unwrap_or(&args.queue);
    let requeued = pgretire::requeue(&service::pool(global)?, queue, args.key.as_deref()).await?;
    output::show(global, &json!({ "requeued": requeued }), || match requeued {
        0 => format!("Queue {queue:?} has no such parked items; `pgretire status` lists the queues.\n"),
        _ => format!("Requeued {}.\n", count(requeued as usize, "item")),
    })?;
    Ok(Exit::Done)
}
