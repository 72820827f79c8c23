//! `check` and the overview: whether anyone needs to be woken.

use std::time::Duration;

use super::status::Detail;
use crate::model::{
    BucketStatus, FamilyOverview, FamilyStatus, Finding, FindingKind, Held, Moment, Overview, Prospect, Result, Rule,
    Status, Tolerance,
};
use crate::registry::families;
use crate::schedule::{Engine, Family};

/// How many overdue buckets of a family are named. The rest are counted.
const OVERDUE_NAMED: usize = 10;

impl Engine {
    /// What is wrong; nothing if all is well. It writes nothing.
    ///
    /// Coverage is short when less than one interval is left: half of one with `premake = 1`, and
    /// none with `premake = 0`.
    pub async fn check(&self, tolerance: Tolerance) -> Result<Vec<Finding>> {
        let status = self.inspect(self.migrated_session().await?, Detail::Bare, &self.names()).await?;
        let each = status.families.iter().zip(&self.families);
        Ok(each.flat_map(|(report, family)| findings(&status, report, family, tolerance)).collect())
    }

    /// A few figures for each family. It is quick for thousands, since it takes the last run's word for a family
    /// in which nothing has changed or come due since.
    pub async fn overview(&self, tolerance: Tolerance) -> Result<Overview> {
        let session = self.migrated_session().await?;
        pipeline! {
            counts = families::count_buckets(&session),
            // No run looks at those.
            publishes_partitions = session.row(sql!("partition_is_published"), &[]),
        }
        let detail = if publishes_partitions.get(0) { Detail::Bare } else { Detail::UnlessSettled };
        let status = self.inspect(session, detail, &self.names()).await?;
        let line = |(report, family): (&FamilyStatus, _)| {
            let reason = |bucket: &BucketStatus| match &bucket.prospect {
                Prospect::Held(held) => Some(held.to_string()),
                Prospect::Delayed { cause, .. } => Some(cause.clone()),
                _ => None,
            };
            FamilyOverview {
                name: report.name.clone(),
                retire: report.retire,
                partitions: match report.buckets.len() {
                    0 => counts.get(&report.name).copied().unwrap_or_default(),
                    listed => listed,
                },
                due: report.buckets.iter().filter(|bucket| bucket.prospect != Prospect::Young).count(),
                kept_because: report.buckets.iter().find_map(reason),
                covered_until: report.covered_until,
                findings: findings(&status, report, family, tolerance),
                notices: report.notices.len() + report.cannot_create.len(),
            }
        };
        let families = status.families.iter().zip(&self.families).map(line).collect();
        Ok(Overview { now: status.now, standby: status.standby, families, holds: status.holds })
    }
}

fn findings(status: &Status, report: &FamilyStatus, family: &Family, tolerance: Tolerance) -> Vec<Finding> {
    let mut faults = faults(report, status.now, tolerance, family.spec.coverage_margin());
    faults.extend(status.clock_skew.map(|hours| (FindingKind::Clock, Held::Clock(hours).to_string())));
    faults.into_iter().map(|(kind, message)| Finding { family: report.name.clone(), kind, message }).collect()
}

fn faults(
    family: &FamilyStatus,
    now: Moment,
    tolerance: Tolerance,
    margin: Option<Duration>,
) -> Vec<(FindingKind, String)> {
    if let Some(refused) = &family.refused {
        return vec![(FindingKind::Refused, refused.clone())];
    }
    let mut overdue = family.buckets.iter().filter_map(|bucket| unexcused(bucket, now, tolerance.overdue));
    let mut faults: Vec<_> =
        overdue.by_ref().take(OVERDUE_NAMED).map(|message| (FindingKind::Overdue, message)).collect();
    if let more @ 1.. = overdue.count() {
        faults.push((
            FindingKind::Overdue,
            format!("{more} more buckets are overdue; `pgretire status FAMILY` lists them"),
        ));
    }
    if let Some(at) = family.export_expired_at.filter(|&at| family.retire && at + tolerance.overdue <= now) {
        let message = format!(
            "an export has been past `export_retention` since {at}; `pgretire run` deletes it, or says why not"
        );
        faults.push((FindingKind::Overdue, message));
    }
    faults.extend(family.expired_strays.iter().map(|problem| (FindingKind::Overdue, problem.to_string())));
    faults.extend(family.buckets.iter().find_map(|bucket| match &bucket.prospect {
        Prospect::Held(held @ Held::Brake(_)) => Some((FindingKind::Brake, held.to_string())),
        _ => None,
    }));
    faults.extend(family.partial_publications.iter().map(|problem| (FindingKind::Replication, problem.to_string())));
    if margin.is_some_and(|margin| family.covered_until <= now + margin) {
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
        Prospect::Goes => "nothing keeps it, so `pgretire run` would retire it".to_owned(),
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
