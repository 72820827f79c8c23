//! `approve`.

use anyhow::Result;
use pgretire::Approval;
use serde_json::json;

use crate::args::Global;
use crate::exit::Exit;
use crate::output::{self, Progress, holds};
use crate::service::Service;

pub async fn run(global: &Global, family: &str) -> Result<Exit> {
    let service = Service::validated(global, Some(family)).await?;
    let approval = Progress::during("looking", service.engine.approve(family)).await?;
    output::show(global, &json!({ "approved": approval }), || match &approval {
        Some(Approval { stake, buckets, .. }) => {
            format!("{}Approved {stake}. They go at the next run.\n", holds::buckets(buckets))
        }
        None => "The brake is not stopping anything in this family.\n".to_owned(),
    })?;
    Ok(Exit::Done)
}
