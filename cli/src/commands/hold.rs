//! `hold`, `release` and `restore`.
//!
//! They skip the check of the whole config against the database: another family's broken guard must
//! not delay a hold.

use anyhow::Result;
use pgretire::{Bounds, Moment};

use crate::args::{Global, Hold, Restore};
use crate::exit::{BadArgument, Exit};
use crate::output::{self, Progress, holds};
use crate::service::{Service, bare_engine};

pub async fn place(global: &Global, args: &Hold) -> Result<Exit> {
    let bounds = range(args.from.unwrap_or(Moment::Beginning), args.before.unwrap_or(Moment::Never))?;
    let family = args.family.as_deref();
    let service = Service::load_for(global, family).await?;
    let placed = Progress::during("placing the hold", service.engine.hold(family, bounds, &args.note)).await?;
    output::show(global, &placed, || holds::placed(&placed))?;
    Ok(Exit::Done)
}

pub async fn release(global: &Global, id: i64) -> Result<Exit> {
    let hold = bare_engine(global)?.release(id).await?;
    output::show(global, &hold, || format!("Released {}\n", holds::line(&hold)))?;
    Ok(Exit::Done)
}

pub async fn restore(global: &Global, args: &Restore) -> Result<Exit> {
    let bounds = range(args.from, args.before)?;
    let service = Service::load_for(global, Some(&args.family)).await?;
    let restoring = service.engine.restore(&args.family, bounds, &args.note, args.timeout);
    let placed = Progress::during("restoring", restoring).await?;
    output::show(global, &placed, || {
        format!("Restored: what is left of that range is attached and open to writers.\n{}", holds::placed(&placed))
    })?;
    Ok(if placed.gone.is_empty() { Exit::Done } else { Exit::Attention })
}

fn range(from: Moment, before: Moment) -> Result<Bounds, BadArgument> {
    if from < before {
        return Ok(Bounds::new(from, before));
    }
    Err(BadArgument(format!("no time is from {from} and before {before}; make --before later than --from")))
}
