//! `convert`.

use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use pgretire::{Conversion, ConvertOptions, printable};

use crate::args::Global;
use crate::exit::Exit;
use crate::output::words::{instant, size};
use crate::output::{self, Progress};
use crate::service::Service;
use crate::typed;

#[derive(Args)]
pub struct Convert {
    /// The family, whose `column` names the time column
    pub family: String,
    /// Show each step, what it locks and what changes for the application; writes nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Add the time column to the unique keys that lack it; with --undo, leave it in them
    #[arg(long)]
    pub widen_keys: bool,
    /// Return to a plain table, with every row
    #[arg(long)]
    pub undo: bool,
    /// Give up after one step has waited this long for other sessions
    #[arg(long, default_value = "10 minutes", value_parser = typed::duration, value_name = "TIME")]
    pub timeout: Duration,
}

pub async fn run(global: &Global, args: &Convert) -> Result<Exit> {
    let service = Service::load_for(global, Some(&args.family)).await?;
    let mut options = ConvertOptions::default();
    (options.dry_run, options.widen_keys) = (args.dry_run, args.widen_keys);
    (options.undo, options.timeout) = (args.undo, args.timeout);

    let (spinner, last_wait) = (Progress::start("checking the table"), Mutex::new(String::new()));
    let report = |plan: &Conversion, step: usize, news: &str| {
        let heading = format!("Step {} of {}", step + 1, plan.steps.len());
        spinner.say(format!("{heading} {}", printable(news)));
        if news.is_empty() {
            let before = if step == 0 && !global.json { consequences(plan) } else { String::new() };
            spinner.above(|| output::warn(&format!("{before}{heading}: {}\n", printable(&plan.steps[step].action))));
        } else if news.ends_with("in the way")
            && last_wait.lock().is_ok_and(|mut last| std::mem::replace(&mut *last, news.to_owned()) != news)
        {
            // A log has no spinner to show it.
            spinner.above(|| output::warn(&format!("  {}\n", printable(news))));
        }
    };
    let conversion = service.engine.convert(&args.family, &options, report).await?;
    drop(spinner);

    output::show(global, &conversion, || {
        let plan = if args.dry_run { describe_plan(&conversion) } else { String::new() };
        plan + &verdict(&conversion, args)
    })?;
    conversion.refusals.iter().for_each(|problem| output::warn(&format!("refused: {problem}\n")));
    Ok(match &conversion {
        Conversion { refusals, .. } if !refusals.is_empty() => Exit::Failed,
        Conversion { waiting: Some(_), .. } => Exit::Attention,
        _ => Exit::Done,
    })
}

fn describe_plan(plan: &Conversion) -> String {
    let mut text = String::new();
    for (number, step) in (1..).zip(&plan.steps) {
        text += &format!("{number}. {}\n   Locks: {}\n", printable(&step.action), printable(&step.locks));
    }
    let gap = if text.is_empty() { "" } else { "\n" };
    text + gap + &list("These follow the name:", &plan.follows) + &consequences(plan)
}

fn consequences(plan: &Conversion) -> String {
    list("What changes for the application:", &plan.consequences)
}

fn list(title: &str, items: &[String]) -> String {
    let lines: String = items.iter().map(|item| format!("  - {}\n", printable(item))).collect();
    if lines.is_empty() { lines } else { format!("{title}\n{lines}\n") }
}

fn verdict(conversion: &Conversion, args: &Convert) -> String {
    let (table, form) = (conversion.table.label(), if args.undo { "a plain table" } else { "partitioned" });
    if let Some(wait) = &conversion.waiting {
        return format!("Gave up {wait}. The table works; run this again to finish.\n");
    }
    if !conversion.refusals.is_empty() {
        return format!("{table} stays {}.\n", if args.undo { "partitioned" } else { "a plain table" });
    }
    let Some(first) = &conversion.first_partition else { return format!("{table} is {form} already.\n") };
    let old_rows = conversion.first_ends_at.zip(conversion.first_due_at).map(|(ends, due)| {
        let goes =
            due.finite().map_or("is kept for ever".to_owned(), |_| format!("is due as a whole on {}", instant(due)));
        let bytes = size(conversion.first_bytes.unwrap_or_default());
        format!(
            "The first partition, {}, holds {bytes}, takes rows until {} (UTC) and {goes}.\n",
            first.label(),
            instant(ends)
        )
    });
    let last = match (args.dry_run, args.undo) {
        (true, _) => "This was a dry run: nothing was changed.".to_owned(),
        (false, true) => format!("{table} is a plain table again. Take its family out of the config file."),
        (false, false) => {
            format!("{table} is partitioned. Keep `pgretire run` going, so that it has partitions ahead.")
        }
    };
    format!("{}{last}\n", old_rows.unwrap_or_default())
}
