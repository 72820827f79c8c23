//! `plan` and `status`.

use anyhow::Result;
use pgretire::{Backlog, Moment, OtherFamily, Problem, Prospect, Status, Tolerance, printable};
use serde::Serialize;

use crate::args::{Global, Listing};
use crate::exit::Exit;
use crate::output::{self, Progress, families, forecast, holds, overview, sweeps};
use crate::service::Service;

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    status: Status,
    sweeps: Vec<Backlog>,
    warnings: Vec<Problem>,
}

pub async fn plan(global: &Global, args: &Listing) -> Result<Exit> {
    let service = Service::load(global).await?;
    let batch_tables_missing = service.validate_unmigrated().await?;
    let mut report = Report::gather(&service, args, async |names| service.engine.plan_of(names).await).await?;
    if batch_tables_missing {
        report.status.families.retain(|family| service.declares(&family.name));
        report.sweeps.retain(|backlog| backlog.counted.is_some());
        report
            .warnings
            .push(Problem::new("the batch families are not installed", "they show after `pgretire migrate`"));
    }
    output::show(global, &report, || report.describe(args, forecast(&report.status, &report.sweeps)))?;
    // A run would fail on these, which is what a plan is asked to foresee.
    let fails = report.status.families.iter().any(|family| {
        let exports = family.buckets.iter().any(|bucket| bucket.prospect == Prospect::Goes && !bucket.enters_grace);
        family.refused.is_some() || !family.cannot_create.is_empty() || (exports && family.cannot_export.is_some())
    });
    Ok(if fails || !service.members.mistakes.is_empty() { Exit::Failed } else { Exit::Done })
}

pub async fn status(global: &Global, args: &Listing) -> Result<Exit> {
    let service = Service::validated(global, None).await?;
    if args.families.is_empty() && !args.all && !global.json {
        return output::print(&at_a_glance(&service).await?).map(|()| Exit::Done);
    }
    let mut report = Report::gather(&service, args, async |names| service.engine.status_of(names).await).await?;
    report.warnings.extend(service.vanished().await?);
    output::show(global, &report, || report.describe(args, String::new()))?;
    Ok(Exit::Done)
}

async fn at_a_glance(service: &Service) -> Result<String> {
    let tolerance = Tolerance::default();
    let families = async { Ok((service.engine.overview(tolerance).await?, service.engine.other_families().await?)) };
    let ((found, others), backlogs) =
        Progress::during("looking", async { tokio::try_join!(families, service.sweeper.backlogs()) }).await?;
    let is_attended = |family: &OtherFamily| family.ticked_at.is_some_and(|at| found.now < at + tolerance.silence);
    let strays = others.iter().filter(|family| !family.has_table || !is_attended(family)).map(|family| {
        let what = if family.has_table {
            "is not in this config, and no run has looked at it lately"
        } else {
            "has lost its table"
        };
        Problem::new(
            format!("the family {} {what}", printable(&family.name)),
            "`pgretire forget` takes it out of the registry",
        )
    });
    let warnings: Vec<_> = service.warnings().into_iter().chain(strays).collect();
    let standby = if found.standby { families::STANDBY } else { "" };
    Ok(join(
        vec![standby.to_owned(), overview::describe(&found), holds::list(&found.holds)],
        &backlogs,
        found.now,
        &warnings,
        "",
    ))
}

fn join(
    mut paragraphs: Vec<String>,
    backlogs: &[Backlog],
    now: Moment,
    warnings: &[Problem],
    conclusion: &str,
) -> String {
    let warnings = warnings.iter().map(|warning| format!("warning: {warning}\n")).collect();
    paragraphs.extend([sweeps::describe(backlogs, now), warnings, conclusion.to_owned()]);
    paragraphs.retain(|paragraph| !paragraph.is_empty());
    paragraphs.join("\n")
}

impl Report {
    async fn gather(
        service: &Service,
        Listing { families, .. }: &Listing,
        status: impl AsyncFnOnce(&[&str]) -> pgretire::Result<Status>,
    ) -> Result<Self> {
        let named = families.iter().map(|name| service.families_named(name)).collect::<Result<Vec<_>, _>>()?.concat();
        let names = if families.is_empty() { service.family_names() } else { named };
        let sweeps = async { if families.is_empty() { service.sweeper.backlogs().await } else { Ok(Vec::new()) } };
        let (mut status, sweeps) =
            Progress::during("looking", async { tokio::try_join!(status(&names), sweeps) }).await?;
        if !families.is_empty() {
            status.holds.retain(|hold| hold.family.as_deref().is_none_or(|name| names.contains(&name)));
        }
        Ok(Self { status, sweeps, warnings: service.warnings() })
    }

    fn describe(&self, args: &Listing, conclusion: String) -> String {
        join(families::describe(&self.status, args.all), &self.sweeps, self.status.now, &self.warnings, &conclusion)
    }
}
