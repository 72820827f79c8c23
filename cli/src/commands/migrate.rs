//! `migrate`.

use anyhow::Result;
use pgretire::{Schema, printable};
use pgretire_families::MigrationReport;
use serde_json::json;

use crate::args::{Global, Migrate};
use crate::config::{Config, ConfigFile};
use crate::exit::Exit;
use crate::output::{self, Progress};
use crate::service::Service;

pub async fn run(global: &Global, args: &Migrate) -> Result<Exit> {
    // The engine's schema is the same whatever the config, so a deployment may install it first.
    let file = ConfigFile::read_if_any(global.config.as_deref())?;
    if args.print {
        let config = Config::parse(&file, &[])?;
        let sql = Schema::engine().sql(0) + &config.batches.map(|service| service.batches.sql(0)).unwrap_or_default();
        output::show(global, &json!({ "sql": sql }), || sql.clone())?;
        return Ok(Exit::Done);
    }

    let service = Service::load_if_any(global, file).await?;
    service.validate_unmigrated().await?;
    let progress = Progress::start("migrating");
    let mut applied = Schema::engine().migrate(&service.pool).await?.applied;
    let report = match &service.batches {
        Some(batches) => batches.migrate(&service.pool).await?,
        None => MigrationReport::default(),
    };
    drop(progress);

    let MigrationReport { built, notices, .. } = &report;
    applied.extend(report.applied.iter().cloned());
    output::show(global, &json!({ "applied": applied, "built": built, "notices": notices }), || {
        let applied = applied.iter().map(|name| format!("Applied {name}.\n"));
        let built = built.iter().map(|name| format!("Built index {}.\n", printable(name)));
        let notices = notices.iter().map(|notice| format!("warning: {notice}\n"));
        applied.chain(built).chain(notices).collect::<String>() + "The schema is up to date.\n"
    })?;
    Ok(Exit::Done)
}
