//! A line for each family, within 80 columns.

use console::{Alignment, measure_text_width, pad_str, truncate_str};
use pgretire::{FamilyOverview, FindingKind, Moment, Overview, printable};

use super::words::{count, span};

const WIDTH: usize = 80;
const WIDEST_NAME: usize = 34;

pub fn describe(overview: &Overview) -> String {
    let mut families: Vec<_> = overview.families.iter().collect();
    if families.is_empty() {
        return String::new();
    }
    families.sort_by_key(|it| (it.findings.is_empty(), it.notices == 0, it.due == 0));
    let names: Vec<_> = families.iter().map(|family| printable(&family.name)).collect();
    let name_width =
        names.iter().map(|name| measure_text_width(name)).max().unwrap_or(0).clamp("family".len(), WIDEST_NAME);
    let line = |name: &str, partitions: &str, covered: &str, state: &str| {
        let name = truncate_str(name, name_width, "…");
        let whole =
            format!("{}  {partitions:>10}  {covered:>11}  {state}", pad_str(&name, name_width, Alignment::Left, None));
        format!("{}\n", truncate_str(&whole, WIDTH, "…"))
    };
    let mut text = line("family", "partitions", "covered", "state");
    for (family, name) in families.iter().zip(&names) {
        let covered = match family.covered_until {
            Moment::Never => "always".to_owned(),
            until if until <= overview.now => "no".to_owned(),
            until => span(until.since(overview.now)),
        };
        text += &line(name, &family.partitions.to_string(), &covered, &printable(&state(family)));
    }
    let troubled = families.iter().filter(|family| !family.findings.is_empty()).count();
    text + &format!("{troubled} of {} in trouble. `pgretire status FAMILY` shows a family's buckets.\n", families.len())
}

fn state(family: &FamilyOverview) -> String {
    let due = family.due;
    match (family.findings.first(), &family.kept_because) {
        (Some(finding), reason) => {
            let reason = reason.as_ref().filter(|_| finding.kind == FindingKind::Overdue);
            format!("{}: {}", format!("{:?}", finding.kind).to_uppercase(), reason.unwrap_or(&finding.message))
        }
        _ if family.notices > 0 => count(family.notices, "warning"),
        (None, Some(reason)) => format!("{due} kept: {reason}"),
        _ if due > 0 => format!("{due} due"),
        _ if !family.retire => "ok, retiring off".to_owned(),
        _ => "ok".to_owned(),
    }
}
