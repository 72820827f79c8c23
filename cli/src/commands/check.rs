//! `check`.

use anyhow::Result;
use pgretire::Tolerance;
use serde_json::json;

use crate::args::{Check, Global};
use crate::exit::Exit;
use crate::output::{self, Progress};
use crate::service::Service;

pub async fn run(global: &Global, args: &Check) -> Result<Exit> {
    let mut tolerance = Tolerance::default();
    tolerance.overdue = args.overdue.unwrap_or(tolerance.overdue);
    tolerance.silence = args.silence.unwrap_or(tolerance.silence);
    let service = Service::validated(global, None).await?;
    let checks = async { tokio::try_join!(service.engine.check(tolerance), service.sweeper.backlogs()) };
    let (mut findings, sweeps) = Progress::during("checking", checks).await?;
    findings.extend(sweeps.iter().flat_map(|backlog| backlog.findings(tolerance)));
    findings.extend(service.findings().await?);
    output::show(global, &json!({ "ok": findings.is_empty(), "findings": findings, "sweeps": sweeps }), || {
        let verdict = match findings.len() {
            0 => "All is well.\n".to_owned(),
            _ => findings.iter().map(|finding| format!("{finding}\n")).collect(),
        };
        verdict + &output::sweeps::durations(&sweeps)
    })?;
    Ok(if findings.is_empty() { Exit::Done } else { Exit::Attention })
}
