//! What makes the daemon change over: another config file, or other tables for its rules.

use std::time::Duration;

use anyhow::Result;
use metrics::{describe_gauge, gauge};
use pgretire::printable;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};
use tracing::{error, info, warn};

use crate::config::ConfigFile;
use crate::service::Service;

/// A file must read the same twice, this far apart, so that one which is being written is not taken for whole.
const FILE_POLL: Duration = Duration::from_secs(1);
/// How many families that came or went are logged by name.
const NAMED: usize = 20;

/// The config file as it was read, or why it could not be.
type Reading = Result<ConfigFile, String>;

pub struct Reloader {
    hangup: Signal,
    last_reading: Option<Reading>,
    /// The reading that was refused, and why.
    refused: Option<(Reading, String)>,
}

impl Reloader {
    /// Takes over SIGHUP at once.
    pub fn new() -> Result<Self> {
        describe_gauge!("pgretire_config_refused", "1 while the config file is wrong and an older one is in force");
        gauge!("pgretire_config_refused").set(0);
        Ok(Self { hangup: signal(SignalKind::hangup())?, last_reading: None, refused: None })
    }

    /// Waits until there is a service to take the place of `current`.
    pub async fn next(&mut self, current: &Service) -> Service {
        let mut polled = Instant::now();
        loop {
            let hangup = tokio::select! {
                _ = self.hangup.recv() => true,
                () = sleep(FILE_POLL.min(current.poll_interval)) => false,
            };
            let is_due = hangup || polled.elapsed() >= current.poll_interval;
            if let Some(next) = self.reread(current, hangup, is_due).await {
                return next;
            }
            if is_due {
                polled = Instant::now();
                // The engine says so when the database is away.
                if let Ok(Some(next)) = rediscover(current).await {
                    return next;
                }
            }
        }
    }

    async fn reread(&mut self, current: &Service, hangup: bool, is_due: bool) -> Option<Service> {
        if !current.file.can_be_reread {
            hangup.then(|| warn!("SIGHUP: the config came through a pipe, and cannot be read again"));
            return None;
        }
        let path = current.file.path.clone();
        let reading =
            spawn_blocking(move || ConfigFile::read(Some(&path)).map_err(|error| error.to_string())).await.ok()?;
        let is_steady = self.last_reading.replace(reading.clone()).as_ref() == Some(&reading) || hangup;
        if reading.as_ref() == Ok(&current.file) {
            hangup.then(|| info!("SIGHUP: the config file has not changed"));
            self.note(None, false);
            return None;
        }
        // A refused file is tried again now and then, since the database may come to agree with it.
        if !is_steady || (!is_due && self.refused.as_ref().is_some_and(|(refused, _)| *refused == reading)) {
            return None;
        }
        let next = match reading.clone() {
            Ok(file) => reconfigure(current, file).await.map_err(|error| format!("{error:#}")),
            Err(cause) => Err(cause),
        };
        self.note(next.as_ref().err().map(|cause| (reading, cause.clone())), hangup);
        next.ok().inspect(|_| info!("the new config file is in force"))
    }

    fn note(&mut self, refused: Option<(Reading, String)>, repeat: bool) {
        if let Some((_, cause)) = refused.as_ref().filter(|_| repeat || refused != self.refused) {
            cause.lines().for_each(|line| error!("{line}"));
            error!("the config file is refused, and the old one stays in force");
        }
        gauge!("pgretire_config_refused").set(u8::from(refused.is_some()));
        self.refused = refused;
    }
}

/// A mistake that the old file has too is no reason to refuse the new one.
async fn reconfigure(current: &Service, file: ConfigFile) -> Result<Service> {
    let next = current.reconfigured(file).await?;
    next.require_folder()?;
    let mistakes = next.validate().await?.mistakes;
    if !mistakes.is_empty() {
        mistakes.clone().without(&current.validate().await?.mistakes).into_result()?;
    }
    next.store_settings().await?;
    announce(&next, &mistakes.to_string()).await?;
    Ok(next)
}

async fn rediscover(current: &Service) -> Result<Option<Service>> {
    let Some(next) = current.rediscover().await? else { return Ok(None) };
    let mistakes = next.validate().await?.mistakes;
    let only_in = |one: &'_ Service, other: &'_ Service| -> Vec<String> {
        let names = one.members.rule_of.keys().filter(|name| !other.members.rule_of.contains_key(*name));
        names.take(NAMED).map(|name| printable(name).into_owned()).collect()
    };
    only_in(&next, current).iter().for_each(|name| info!("{name}: a rule has found this table"));
    only_in(current, &next).iter().for_each(|name| warn!("{name}: no rule covers this table any more"));
    announce(&next, &mistakes.to_string()).await?;
    Ok(Some(next))
}

/// Logs what an operator should know of a service that is about to run.
pub async fn announce(service: &Service, mistakes: &str) -> Result<(), pgretire::Error> {
    mistakes.lines().for_each(|line| error!("{line}"));
    service.warnings().iter().chain(&service.vanished().await?).for_each(|warning| warn!("{warning}"));
    Ok(())
}
