//! `check`: whether anyone needs to be woken.

use std::time::Duration;

use super::status::Detail;
use crate::model::{BucketStatus, FamilyStatus, Finding, FindingKind, Held, Moment, Prospect, Result, Rule, Tolerance};
use crate::schedule::Engine;

/// How many overdue buckets of a family are named. The rest are counted.
const OVERDUE_NAMED: usize = 10;

impl Engine {
    /// What is wrong; nothing if all is well. It writes nothing.
    ///
    /// Coverage is short when less than one interval is left: half of one with `premake = 1`, and
    /// none with `premake = 0`.
    pub async fn check(&self, tolerance: Tolerance) -> Result<Vec<Finding>> {
        let status = self.inspect(self.migrated_session().await?, Detail::Bare).await?;
        let mut findings = Vec::new();
        for (report, family) in status.families.iter().zip(&self.families) {
            let mut faults = faults(report, status.now, tolerance, family.spec.coverage_margin());
            faults.extend(status.clock_skew.map(|hours| (FindingKind::Clock, Held::Clock(hours).to_string())));
            findings.extend(faults.into_iter().map(|(kind, message)| Finding {
                family: report.name.clone(),
                kind,
                message,
            }));
        }
        Ok(findings)
    }
}

fn faults(family: &FamilyStatus, now: Moment, tolerance: Tolerance, margin: Duration) -> Vec<(FindingKind, String)> {
    if let Some(refused) = &family.refused {
        return vec![(FindingKind::Refused, refused.clone())];
    }
    let mut overdue = family.buckets.iter().filter_map(|bucket| unexcused(bucket, now, tolerance.overdue));
    let mut faults: Vec<_> =
        overdue.by_ref().take(OVERDUE_NAMED).map(|message| (FindingKind::Overdue, message)).collect();
    if let more @ 1.. = overdue.count() {
        faults.push((FindingKind::Overdue, format!("{more} more buckets are overdue; `pgretire status` lists them")));
    }
    faults.extend(family.expired_strays.iter().map(|problem| (FindingKind::Overdue, problem.to_string())));
    faults.extend(family.buckets.iter().find_map(|bucket| match &bucket.prospect {
        Prospect::Held(held @ Held::Brake(_)) => Some((FindingKind::Brake, held.to_string())),
        _ => None,
    }));
    faults.extend(family.partial_publications.iter().map(|problem| (FindingKind::Replication, problem.to_string())));
    if family.covered_until <= now + margin {
        let why = family.cannot_create.first().map(ToString::to_string).or(family.creation_trouble.clone());
        let why = why.as_deref().unwrap_or("`pgretire run` creates it, or says why it cannot");
        let message = format!("no partition takes rows from {} on; {why}", family.covered_until);
        faults.push((FindingKind::Coverage, message));
    }
    faults.extend(family.disagreements.iter().map(|problem| (FindingKind::Disagreement, problem.to_string())));
    if family.retire && !family.missing_rules.is_empty() {
        faults.push((FindingKind::Rules, Rule::lacking(&family.missing_rules).to_string()));
    }
    // A time in the future was written under a wrong clock, and a running engine would have replaced it.
    if family.ticked_at.is_none_or(|at| at + tolerance.silence < now || now + tolerance.silence < at) {
        let since = family.ticked_at.map_or("yet".to_owned(), |at| format!("since {at}"));
        faults.push((FindingKind::Silence, format!("no engine has ticked {since}; start `pgretire run`")));
    }
    faults
}

/// Why a bucket has neither gone nor come back, unless an operator's own decision is the reason.
fn unexcused(bucket: &BucketStatus, now: Moment, tolerance: Duration) -> Option<String> {
    let reason = match &bucket.prospect {
        Prospect::Goes => "nothing holds it, so `pgretire run` would retire it".to_owned(),
        Prospect::Delayed { cause, seconds, .. } => format!("{cause}, for {seconds} s"),
        Prospect::Held(held @ (Held::Guard(_) | Held::Obstacle(_) | Held::StandingFence)) => held.to_string(),
        Prospect::Held(_) | Prospect::Young | Prospect::Gone(_) => return None,
    };
    if bucket.due_at + tolerance <= now {
        return Some(format!("{} has been due since {}: {reason}", bucket.table.label(), bucket.due_at));
    }
    let stranded = match bucket.prospect {
        Prospect::Delayed { seconds, .. } => now < bucket.due_at && seconds >= tolerance.as_secs(),
        Prospect::Held(Held::StandingFence) => now < bucket.due_at,
        _ => false,
    };
    stranded.then(|| format!("{} is fenced though not due: {reason}", bucket.table.label()))
}
