//! `history`.

use anyhow::Result;
use pgretire::{Bounds, HistoryEntry, printable};
use serde_json::json;

use crate::args::{Global, History};
use crate::exit::Exit;
use crate::output::words::instant;
use crate::output::{self, table};
use crate::service::bare_engine;

pub async fn run(global: &Global, args: &History) -> Result<Exit> {
    let entries = bare_engine(global)?.history(args.family.as_deref(), args.limit).await?;
    output::show(global, &json!({ "history": entries }), || match entries.len() {
        0 => "Nothing has been recorded.\n".to_owned(),
        _ => table::render(["at (UTC)", "by", "family", "event", "from", "before", ""], entries.iter().map(row)),
    })?;
    Ok(Exit::Done)
}

fn row(entry: &HistoryEntry) -> [String; 7] {
    let text = |text: &Option<String>| printable(text.as_deref().unwrap_or_default()).into_owned();
    let bound = |end: fn(Bounds) -> _| entry.bounds.map(end).map(instant).unwrap_or_default();
    [
        instant(entry.at),
        text(&entry.role),
        entry.family.as_deref().map_or("everything".into(), printable).into_owned(),
        printable(&entry.event).into_owned(),
        bound(|bounds| bounds.lower),
        bound(|bounds| bounds.upper),
        match (&entry.table, &entry.detail) {
            (Some(table), Some(detail)) => format!("{}: {}", table.label(), printable(detail)),
            (Some(table), None) => table.label(),
            (None, detail) => text(detail),
        },
    ]
}
