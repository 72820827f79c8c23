//! `run`: the daemon.

use std::sync::Arc;

use anyhow::Result;
use futures_util::FutureExt;
use metrics::gauge;
use pgretire::printable;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{oneshot, watch};
use tracing::{error, info};

use crate::args::{Global, LogLevel, Run};
use crate::exit::Exit;
use crate::reload::{Reloader, announce};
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
    let mut reloader = Reloader::new()?;
    let (running, watched) = watch::channel(Arc::new(Service::read(global)?));
    running.borrow().require_folder()?;
    if let Some((address, recorded)) = args.listen.zip(recorded) {
        let address = monitoring::serve(address, recorded, move || watched.borrow().engine.is_healthy()).await?;
        info!(%address, "serving /metrics, /health and /live");
    }
    info!(version = env!("CARGO_PKG_VERSION"), "started");
    let first = running.borrow().clone();
    let mut next = tokio::select! {
        service = prepare_once_reachable(first) => Some(service?),
        () = shutdown.clone() => None,
    };
    while let Some(service) = next {
        running.send_replace(service.clone());
        next = work(&service, async {
            tokio::select! {
                next = reloader.next(&service) => Some(Arc::new(next)),
                () = shutdown.clone() => None,
            }
        })
        .await?;
    }
    Ok(())
}

/// Runs the engine and the sweeper until `end` completes. That cancels their steps in flight, which is always safe.
async fn work<T>(service: &Service, end: impl Future<Output = T>) -> Result<T> {
    let (stop, stopped) = oneshot::channel::<()>();
    let stopped = stopped.map(drop).shared();
    let sweeping = async { if service.has_sweeps { service.sweeper.run(stopped.clone()).await } else { Ok(()) } };
    let ending = end.inspect(|_| drop(stop)).map(Ok);
    // The engine has no family for these, so its alerts would not see them.
    let report = |value: f64| {
        for name in &service.members.failing {
            gauge!("pgretire_family_failing", "family" => printable(name).into_owned()).set(value);
        }
    };
    report(1.0);
    let ended = tokio::try_join!(service.engine.run(stopped.clone()), sweeping, ending)?.2;
    report(f64::NAN);
    Ok(ended)
}

/// The daemon may well start before its database does.
async fn prepare_once_reachable(read: Arc<Service>) -> Result<Arc<Service>> {
    let prepare = async || {
        let service = read.rediscover().await?.map_or_else(|| read.clone(), Arc::new);
        announce(&service, &service.prepare_to_run().await?.to_string()).await?;
        anyhow::Ok(service)
    };
    // The library's own errors decide whether to wait. Any other ends the waiting.
    let sorted = || async {
        prepare()
            .await
            .map_or_else(|error| error.downcast().map_or_else(|other| Ok(Err(other)), Err), |found| Ok(Ok(found)))
    };
    pgretire::wait_for_database(sorted).await?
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
