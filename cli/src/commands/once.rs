//! `run --once`.

use std::sync::mpsc;
use std::thread;

use anyhow::Result;
use pgretire::{Event, Held, Outcome, Summary, SweepTally};
use serde_json::json;

use crate::args::{Global, Run};
use crate::exit::Exit;
use crate::logs;
use crate::output::words::count;
use crate::output::{self, Progress, events};
use crate::service::Service;

enum News {
    Family(Event),
    Sweep(SweepTally),
}

pub async fn run(global: &Global, args: &Run) -> Result<Exit> {
    let _logs = args.log_level.map(|level| logs::start(level, global.json)).transpose()?;
    let service = Service::load(global).await?;
    service.require_folder()?;
    service.warnings().iter().for_each(|warning| output::warn(&format!("warning: {warning}\n")));

    // Printing has its own thread: a full pipe must not freeze the engine while it holds locks.
    let (news, quiet) = (mpsc::channel(), global.json);
    let printer = thread::spawn(move || follow(news.1, quiet));
    let worked = work(&service, args, news.0).await;
    let changes = printer.join().expect("printing does not panic");
    let ((summary, sweeps, mistaken), changes) = (worked?, changes?);

    let exits = summary.remaining.iter().map(exit_for_event).chain(sweeps.iter().map(exit_for_sweep));
    let exits = exits.chain(mistaken.then_some(Exit::Failed));
    let exit = exits.max_by_key(|&exit| (exit == Exit::Failed, exit != Exit::Done)).unwrap_or(Exit::Done);
    if !global.json {
        print_what_remains(&summary, &sweeps)?;
    }
    let Summary { created, exported, retired, remaining, standby, .. } = &summary;
    let report = json!({
        "complete": exit == Exit::Done, "standby": standby, "created": created, "exported": exported,
        "retired": retired, "changes": changes, "remaining": remaining, "sweeps": sweeps,
    });
    output::show(global, &report, || totals(&summary))?;
    Ok(exit)
}

/// The sweeps come second: archiving needs its partitions, and a dropped week leaves work for them.
/// Also returns whether a part of the config file was left out.
async fn work(service: &Service, args: &Run, news: mpsc::Sender<News>) -> Result<(Summary, Vec<SweepTally>, bool)> {
    let mistakes = service.prepare_to_run().await?;
    mistakes.warn();
    service.vanished().await?.iter().for_each(|warning| output::warn(&format!("warning: {warning}\n")));
    let summary = service.engine.run_once(args.timeout, |event| drop(news.send(News::Family(event.clone())))).await?;
    let pass = service.sweeper.run_once(args.timeout, |tally| drop(news.send(News::Sweep(tally.clone())))).await?;
    Ok((summary, pass.sweeps, !mistakes.is_empty()))
}

/// Shows progress and prints each lasting change as it happens; returns them all.
fn follow(news: mpsc::Receiver<News>, quiet: bool) -> Result<Vec<Event>> {
    let progress = Progress::start("looking for work");
    let (mut changes, mut dropped) = (Vec::new(), 0);
    for item in news {
        match item {
            News::Sweep(tally) => progress.say(tally.to_string()),
            News::Family(event) => {
                dropped += usize::from(event.outcome == Outcome::Retired);
                progress.say(format!("{dropped} dropped; {}", events::line(&event)));
                if matches!(
                    event.outcome,
                    Outcome::Created
                        | Outcome::Exported(_)
                        | Outcome::ExportDeleted
                        | Outcome::GraceBegan
                        | Outcome::Restored
                        | Outcome::Retired
                        | Outcome::Closed(_)
                ) {
                    if !quiet {
                        progress.above(|| output::print(&format!("{event}\n")))?;
                    }
                    changes.push(event);
                }
            }
        }
    }
    Ok(changes)
}

fn exit_for_event(event: &Event) -> Exit {
    match event.outcome {
        Outcome::Failed(_) => Exit::Failed,
        _ if event.outcome.needs_attention() => Exit::Attention,
        _ => Exit::Done,
    }
}

fn exit_for_sweep(tally: &SweepTally) -> Exit {
    match tally {
        SweepTally { cause: Some(_), .. } | SweepTally { failed: 1.., .. } => Exit::Failed,
        SweepTally { unfinished: true, .. } => Exit::Attention,
        _ => Exit::Done,
    }
}

/// Faults go to standard error, which is what cron mails when the rest is discarded.
fn print_what_remains(summary: &Summary, sweeps: &[SweepTally]) -> Result<()> {
    let (kept, faults): (Vec<_>, Vec<_>) =
        summary.remaining.iter().partition(|event| exit_for_event(event) == Exit::Done);
    output::print(&events::lines(&kept))?;
    output::warn(&events::lines(&faults));
    for tally in sweeps {
        if exit_for_sweep(tally) != Exit::Done {
            output::warn(&format!("sweep {tally}\n"));
        } else if tally.done + tally.rows + tally.waiting > 0 || tally.held.is_some() {
            output::print(&format!("sweep {tally}\n"))?;
        }
    }
    Ok(())
}

fn totals(summary: &Summary) -> String {
    if summary.standby {
        return "The server is a standby, so nothing was done.\n".to_owned();
    }
    let remaining = summary.remaining.iter().filter(|event| !matches!(event.outcome, Outcome::Notice(_)));
    let exported = if summary.exported > 0 { format!(", exported {}", summary.exported) } else { String::new() };
    let mut line = format!("Created {}{exported} and dropped {}", count(summary.created, "partition"), summary.retired);
    let word = |event: &Event| match event.outcome {
        Outcome::Held(_) => "kept",
        Outcome::Failed(_) => "failed",
        _ => "still waiting",
    };
    for wanted in ["kept", "still waiting", "failed"] {
        match remaining.clone().filter(|event| word(event) == wanted).map(buckets_in).sum::<usize>() {
            0 => {}
            number => line += &format!("; {number} {wanted}"),
        }
    }
    line + ".\n"
}

fn buckets_in(event: &Event) -> usize {
    if let Outcome::Held(Held::Brake(stake)) = &event.outcome { stake.partitions } else { 1 }
}
