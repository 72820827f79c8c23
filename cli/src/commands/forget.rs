//! `forget`.

use anyhow::Result;
use pgretire::printable;
use serde_json::json;

use crate::args::Global;
use crate::config::ConfigFile;
use crate::exit::Exit;
use crate::output::{self, words::count};
use crate::service::Service;

pub async fn run(global: &Global, family: &str) -> Result<Exit> {
    let service = Service::load_if_any(global, ConfigFile::read_if_any(global.config.as_deref())?).await?;
    let detached = service.engine.forget(family).await?;
    output::show(global, &json!({ "forgotten": family, "detached": detached }), || {
        let left = if detached > 0 { format!(", with {} detached", count(detached, "table")) } else { String::new() };
        format!("Forgot {}, with its rules and promises. Its tables are as they were{left}.\n", printable(family))
    })?;
    Ok(Exit::Done)
}
