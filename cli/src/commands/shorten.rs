//! `shorten`.

use anyhow::Result;
use pgretire::{Rule, Shortened};
use serde_json::json;

use crate::args::{Global, Shorten};
use crate::exit::Exit;
use crate::output::words::{count, instant};
use crate::output::{self, table};
use crate::service::Service;

pub async fn run(global: &Global, args: &Shorten) -> Result<Exit> {
    let service = Service::validated(global, Some(&args.family)).await?;
    let (mut rules, mut buckets, mut failed) = (Vec::new(), Vec::new(), None);
    for family in service.families_named(&args.family)? {
        let missing = service.engine.missing_rules(family).await?;
        match service.engine.shorten(family, args.yes).await {
            Err(error) if service.is_rule(&args.family) => failed = Some(output::go_on_without(family, &error)),
            shortened => buckets.extend(shortened?),
        }
        let new: Vec<_> = missing.into_iter().filter(|rule| !rules.contains(rule)).collect();
        rules.extend(new);
    }
    let report = json!({ "applied": args.yes, "buckets": buckets, "rules": rules });
    output::show(global, &report, || describe_rules(&rules, args.yes) + &describe(&buckets, args.yes))?;
    Ok(failed.unwrap_or(if args.yes || (buckets.is_empty() && rules.is_empty()) {
        Exit::Done
    } else {
        Exit::Attention
    }))
}

fn describe_rules(rules: &[Rule], applied: bool) -> String {
    let line = |rule| match applied {
        true => format!("Gave up the rule: {rule}\n"),
        false => format!("The config file lacks a rule, which --yes gives up: {rule}\n"),
    };
    rules.iter().map(line).collect()
}

/// Every bucket is listed, however many: this is what the operator agrees to lose.
fn describe(buckets: &[Shortened], applied: bool) -> String {
    if buckets.is_empty() {
        return "No bucket is promised for longer than the config file says.\n".to_owned();
    }
    let rows = buckets.iter().map(|Shortened { bucket, export, was, becomes, due_now, .. }| {
        let note = if *due_now { "due now" } else { "" };
        let what = if *export { "the export of " } else { "" };
        [format!("{what}{}", bucket.table.label()), instant(*was), instant(*becomes), note.to_owned()]
    });
    let (all, due) = (count(buckets.len(), "bucket"), buckets.iter().filter(|bucket| bucket.due_now).count());
    let verdict = match applied {
        true => format!("Shortened {all}, {due} of them now due."),
        false => {
            format!("This would shorten {all} and make {due} due now. Nothing was changed: add --yes to apply it.")
        }
    };
    format!("{}{verdict}\n", table::render(["partition", "promised until (UTC)", "becomes", ""], rows))
}
