//! `approve`.

use std::collections::BTreeMap;

use anyhow::Result;
use pgretire::Approval;
use serde_json::json;

use crate::args::Global;
use crate::exit::Exit;
use crate::output::{self, Progress, holds};
use crate::service::Service;

pub async fn run(global: &Global, name: &str) -> Result<Exit> {
    let service = Service::validated(global, Some(name)).await?;
    let (mut approvals, mut exit) = (BTreeMap::new(), Exit::Done);
    for family in service.families_named(name)? {
        match Progress::during("looking", service.engine.approve(family)).await {
            Err(error) if service.is_rule(name) => exit = output::go_on_without(family, &error),
            approval => approvals.extend(approval?.map(|approval| (family, approval))),
        }
    }
    let report = if service.is_rule(name) {
        json!({ "families": approvals })
    } else {
        json!({ "approved": approvals.get(name) })
    };
    let describe = |Approval { stake, buckets, .. }: &Approval| {
        format!("{}Approved {stake}. They go at the next run.\n", holds::buckets(buckets))
    };
    output::show(global, &report, || match approvals.len() {
        0 => "The brake is not stopping anything in this family.\n".to_owned(),
        _ => approvals.values().map(describe).collect(),
    })?;
    Ok(exit)
}
