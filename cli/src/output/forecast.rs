//! What a run would do, in a few sentences.

use std::collections::BTreeSet;

use pgretire::{Backlog, BucketStatus, Held, Prospect, Status};

use super::words::{count, size};

pub fn forecast(plan: &Status, sweeps: &[Backlog]) -> String {
    let buckets = || plan.families.iter().flat_map(|family| &family.buckets);
    let goes =
        |it: &BucketStatus| it.fate.is_none() && matches!(it.prospect, Prospect::Goes | Prospect::Delayed { .. });
    let (detached, dropped): (Vec<_>, Vec<_>) = buckets().filter(|it| goes(it)).partition(|bucket| bucket.enters_grace);
    let created = count(plan.families.iter().map(|family| family.to_create.len()).sum(), "partition");
    let mut text = match detached.len() {
        0 => format!("A run would create {created} and drop {}", with_size(&dropped)),
        _ => format!("A run would create {created}, detach {} and drop {}", with_size(&detached), with_size(&dropped)),
    };
    let held: Vec<_> =
        buckets().filter_map(|it| if let Prospect::Held(held) = &it.prospect { Some(held) } else { None }).collect();
    text += &if held.is_empty() { ".\n".to_owned() } else { format!("; {} kept.\n", held.len()) };

    let exporting = plan.families.iter().filter(|family| family.export.is_some()).flat_map(|family| &family.buckets);
    if let exported @ 1.. = exporting.filter(|it| goes(it) && !it.enters_grace && it.export.is_none()).count() {
        text +=
            &format!("It would first export {}, and drop only what it can read back.\n", count(exported, "partition"));
    }
    let enabled = sweeps.iter().filter(|backlog| backlog.enabled && backlog.configured);
    if let items @ 1.. = enabled.filter_map(|backlog| backlog.counted.as_ref()).map(|counted| counted.due).sum::<u64>()
    {
        text += &format!("Its sweeps would delete or work off {}.\n", count(items as usize, "item"));
    }
    let stopped: BTreeSet<_> = held
        .iter()
        .filter(|held| matches!(held, Held::Brake(_)))
        .map(|held| format!("It would ask first: {held}.\n"))
        .collect();
    text.extend(stopped);
    if held.contains(&&Held::Flag) {
        text += "Where retiring is switched off, `retire = true` in the config file switches it on.\n";
    }
    if !plan.migrated {
        text += "Run `pgretire migrate` first.\n";
    }
    text
}

fn with_size(buckets: &[&BucketStatus]) -> String {
    match buckets.len() {
        0 => "0".to_owned(),
        number => format!("{number} ({})", size(buckets.iter().filter_map(|bucket| bucket.bytes).sum())),
    }
}
