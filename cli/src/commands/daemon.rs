//! `run`: the daemon.

use std::sync::Arc;

use anyhow::Result;
use futures_util::FutureExt;
use tokio::signal::unix::{SignalKind, signal};
use tracing::{error, info, warn};

use crate::args::{Global, LogLevel, Run};
use crate::config::Mistakes;
use crate::exit::Exit;
use crate::service::Service;
use crate::{logs, monitoring};

pub async fn run(global: &Global, args: &Run) -> Result<Exit> {
    let _logs = logs::start(args.log_level.unwrap_or(LogLevel::Info), global.json)?;
    // Errors are logged too, so that a stream of JSON stays one to its end.
    Ok(serve(global, args).await.map_or_else(
        |failure| {
            format!("{failure:#}").lines().for_each(|line| error!("{line}"));
            Exit::of(&failure)
        },
        |()| {
            info!("stopped");
            Exit::Done
        },
    ))
}

async fn serve(global: &Global, args: &Run) -> Result<()> {
    let shutdown = shutdown()?.shared();
    let recorded = args.listen.map(|_| monitoring::record()).transpose()?;
    let service = Arc::new(Service::load(global)?);
    service.require_folder()?;
    if let Some((address, recorded)) = args.listen.zip(recorded) {
        let service = service.clone();
        let address = monitoring::serve(address, recorded, move || service.engine.is_healthy()).await?;
        info!(%address, "serving /metrics and /health");
    }
    info!(version = env!("CARGO_PKG_VERSION"), "started");
    service.warnings().iter().for_each(|warning| warn!("{warning}"));
    tokio::select! {
        mistakes = validate_once_reachable(&service) => mistakes?.to_string().lines().for_each(|line| error!("{line}")),
        () = shutdown.clone() => return Ok(()),
    }
    let sweeping = async { if service.has_sweeps { service.sweeper.run(shutdown.clone()).await } else { Ok(()) } };
    tokio::try_join!(service.engine.run(shutdown.clone()), sweeping)?;
    Ok(())
}

/// The daemon may well start before its database does.
async fn validate_once_reachable(service: &Service) -> Result<Mistakes> {
    // The library's own errors decide whether to wait. Any other ends the waiting.
    let validate = || async {
        service
            .prepare_to_run()
            .await
            .map_or_else(|error| error.downcast().map_or_else(|other| Ok(Err(other)), Err), |found| Ok(Ok(found)))
    };
    pgretire::wait_for_database(validate).await?
}

/// Takes over SIGTERM and SIGINT at once, and completes on the first of them.
fn shutdown() -> Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => info!("stopping on SIGTERM"),
            _ = interrupt.recv() => info!("stopping on SIGINT"),
        }
    })
}
