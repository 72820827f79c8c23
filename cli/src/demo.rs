//! `pgretire demo`: months of a batch service, played on a throwaway server.

mod picture;
mod service;

use std::io::{Write, stdout};

use anyhow::{Context, Result, bail};
use pgretire::{BucketState, Held, Prospect, Status};
use pgretire_export::Store;
use pgretire_families::{BatchError, BatchId};

use crate::server::{SUPERUSER, Server};
use service::{LINES, RETENTION_DAYS, Service};

const WEEKS: usize = 9;
/// The week whose batch runs for long, and the week in which it finishes.
const SLOW_FROM: usize = 2;
const SLOW_UNTIL: usize = 8;

/// Plays the demo on standard output.
pub async fn run() -> Result<()> {
    writeln!(
        stdout(),
        "Two months of a batch service, played fast on a throwaway PostgreSQL server.\n\n\
         Each week a user uploads a file of {LINES} lines and runs a batch over it.\n\
         Inputs and results are stored in one partition a week. pgretire drops a week\n\
         {RETENTION_DAYS} days after it ends, unless an unfinished batch still needs it. It first\n\
         exports the week to Parquet, and reads that back.\n"
    )?;
    let server = tokio::task::spawn_blocking(Server::start).await??;
    let folder = tempfile::tempdir()?;
    let store = Store::open(&folder.path().to_string_lossy())?;
    let service = Service::start(&server.url(SUPERUSER, SUPERUSER), store).await?;

    write!(stdout(), "{}", picture::heading())?;
    let mut batches = Vec::new();
    for week in 1..=WEEKS {
        let mut notes = act(&service, week, &mut batches).await?;
        let before = service.status().await?;
        let after = service.maintain().await?;
        notes.extend(describe(&before, &after, week));
        notes.extend(ask(&service, week, &batches).await?);
        write!(stdout(), "{}", picture::row(week, &after, &notes))?;
        service.pass_a_week();
    }

    let status = service.status().await?;
    let buckets = status.families.iter().flat_map(|family| &family.buckets);
    let dropped = buckets.filter(|bucket| bucket.state == BucketState::Retired).count();
    let imported = service.import(&status.families[0].name).await?;
    let (rows, exports) = (imported.rows, imported.exports.len());
    writeln!(
        stdout(),
        "\n{dropped} partitions were dropped whole, none early and none from under a batch.\n\
         An import has just brought {rows} results back from {exports} exports, verified.\n\
         To see what pgretire would do with a table of yours, run `pgretire plan`."
    )?;
    Ok(())
}

/// The week's new work.
async fn act(service: &Service, week: usize, batches: &mut Vec<BatchId>) -> Result<Vec<String>> {
    let batch = service.submit().await?;
    batches.push(batch);
    if week == SLOW_FROM {
        return Ok(vec![format!("batch {} starts, and will run for weeks", batch.0)]);
    }
    service.complete(batch).await?;
    Ok(match week {
        1 => vec![format!("batch {} runs and finishes", batch.0)],
        SLOW_UNTIL => {
            let slow = batches[SLOW_FROM - 1];
            service.complete(slow).await?;
            vec![format!("batch {} finishes at last", slow.0)]
        }
        _ => Vec::new(),
    })
}

/// What users ask about old batches, and the answer that they get.
async fn ask(service: &Service, week: usize, batches: &[BatchId]) -> Result<Option<String>> {
    let (request, outcome) = match week {
        4 => (format!("reading batch {}", batches[0].0), service.read(batches[0]).await),
        7 => (format!("a retry of batch {}", batches[3].0), service.retry(batches[3]).await),
        _ => return Ok(None),
    };
    match outcome {
        Err(BatchError::Refused(refusal)) => Ok(Some(format!("{request} is refused: {refusal}"))),
        Err(error) => Err(error).context(request),
        Ok(()) => bail!("{request} should have been refused"),
    }
}

/// What the engine did this week, and why it left what it left.
fn describe(before: &Status, after: &Status, today: usize) -> Vec<String> {
    let mut notes = Vec::new();
    let mut held = false;
    for week in 1..=today {
        match [before, after].map(|status| picture::prospect(&status.families[0], week)) {
            [Some(Prospect::Gone(_)), _] => {}
            [_, Some(Prospect::Gone(_))] if held => notes.push(format!("week {week} is dropped all the same")),
            [_, Some(Prospect::Gone(_))] => notes.push(format!("week {week} is exported and dropped")),
            [_, Some(Prospect::Held(Held::Guard(words)))] => {
                held = true;
                let newly_due = picture::prospect(&after.families[0], week + 1) == Some(&Prospect::Young);
                notes.extend(newly_due.then(|| format!("week {week} is due, but kept: {words}")));
            }
            _ => {}
        }
    }
    notes
}
