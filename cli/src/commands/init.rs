//! `init`.

use anyhow::{Result, bail};
use serde_json::json;

use crate::args::Global;
use crate::exit::Exit;
use crate::output::{self, Progress, proposal};
use crate::service::bare_engine;

pub async fn run(global: &Global) -> Result<Exit> {
    let engine = bare_engine(global)?;
    let proposed = Progress::during("looking at the tables", engine.propose()).await?;
    // The config file goes to standard output, where nobody may read these.
    proposed.warnings.iter().for_each(|warning| output::warn(&format!("warning: {warning}\n")));
    proposal::left_out(&proposed).iter().for_each(|line| output::warn(&format!("warning: {line}\n")));
    if proposed.families.is_empty() {
        bail!("this database has no time-partitioned table for pgretire to take over");
    }
    let (config, [save, hand_over]) = (proposal::config(&proposed), proposal::statements(&proposed));
    let left_out: Vec<_> =
        proposed.left_out.iter().map(|(table, why)| json!({ "table": table, "problem": why })).collect();
    output::show(
        global,
        &json!({ "config": config, "save": save, "hand_over": hand_over, "left_out": left_out }),
        || config.clone(),
    )?;
    Ok(Exit::Done)
}
