//! `plan` and `status`.

use anyhow::Result;
use pgretire::{Backlog, Problem, Status};
use serde::Serialize;

use crate::args::{Global, Listing};
use crate::exit::Exit;
use crate::output::{self, Progress, families, forecast, sweeps};
use crate::service::Service;

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    status: Status,
    sweeps: Vec<Backlog>,
    warnings: Vec<Problem>,
}

pub async fn plan(global: &Global, args: &Listing) -> Result<Exit> {
    let service = Service::load(global)?;
    let batch_tables_missing = service.validate_unmigrated().await?;
    let mut report = Report::gather(&service, args, service.engine.plan()).await?;
    if batch_tables_missing {
        report.status.families.retain(|family| service.declares(&family.name));
        report.sweeps.retain(|backlog| backlog.counted.is_some());
        report
            .warnings
            .push(Problem::new("the batch families are not installed", "they show after `pgretire migrate`"));
    }
    output::show(global, &report, || report.describe(args, forecast(&report.status, &report.sweeps)))?;
    // A run would fail on these, which is what a plan is asked to foresee.
    Ok(if report.status.families.iter().any(|family| family.refused.is_some() || !family.cannot_create.is_empty()) {
        Exit::Failed
    } else {
        Exit::Done
    })
}

pub async fn status(global: &Global, args: &Listing) -> Result<Exit> {
    let service = Service::validated(global, None).await?;
    let report = Report::gather(&service, args, service.engine.status()).await?;
    output::show(global, &report, || report.describe(args, String::new()))?;
    Ok(Exit::Done)
}

impl Report {
    async fn gather(
        service: &Service,
        Listing { families, .. }: &Listing,
        status: impl Future<Output = pgretire::Result<Status>>,
    ) -> Result<Self> {
        families.iter().try_for_each(|name| service.require_family(name))?;
        let sweeps = async { if families.is_empty() { service.sweeper.backlogs().await } else { Ok(Vec::new()) } };
        let (mut status, sweeps) = Progress::during("looking", async { tokio::try_join!(status, sweeps) }).await?;
        if !families.is_empty() {
            status.families.retain(|family| families.contains(&family.name));
            status.holds.retain(|hold| hold.family.as_ref().is_none_or(|name| families.contains(name)));
        }
        Ok(Self { status, sweeps, warnings: service.warnings() })
    }

    fn describe(&self, args: &Listing, conclusion: String) -> String {
        let mut paragraphs = families::describe(&self.status, args.all);
        let warnings = self.warnings.iter().map(|warning| format!("warning: {warning}\n")).collect();
        paragraphs.extend([sweeps::describe(&self.sweeps, self.status.now), warnings, conclusion]);
        paragraphs.retain(|paragraph| !paragraph.is_empty());
        paragraphs.join("\n")
    }
}
