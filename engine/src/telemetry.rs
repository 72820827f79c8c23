//! The engine's log lines and metrics. Labels name families and never partitions, since a gauge
//! cannot be removed.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use metrics::{counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram};

use crate::model::{Event, FamilySpec, Held, Outcome, Step, printable};

pub(crate) fn describe() {
    describe_counter!("pgretire_buckets_created_total", "Partitions created");
    describe_counter!("pgretire_buckets_retired_total", "Partitions dropped");
    describe_counter!("pgretire_buckets_restored_total", "Fences lifted");
    describe_counter!("pgretire_exports_total", "Exports written and verified");
    describe_counter!("pgretire_exported_rows_total", "Rows in those exports");
    describe_counter!("pgretire_exported_bytes_total", "Size of those exports");
    describe_counter!("pgretire_exports_deleted_total", "Exports deleted after their retention");
    describe_histogram!("pgretire_export_seconds", "Duration of each export, with its read-back");
    describe_counter!("pgretire_failures_total", "Steps that failed");
    describe_counter!("pgretire_waits_total", "Ticks that found other transactions in a step's way");
    describe_histogram!("pgretire_step_seconds", "Duration of each try at a step");
    describe_histogram!("pgretire_stall_seconds", "How long another session had waited when the engine stepped aside");
    describe_gauge!(
        "pgretire_overdue_seconds",
        "How long the oldest bucket is past due, unless a flag, hold, promise or grace keeps it"
    );
    describe_gauge!("pgretire_coverage_seconds", "Time until inserts find no partition");
    describe_gauge!("pgretire_coverage_margin_seconds", "The coverage at which the family has too little");
    describe_gauge!("pgretire_family_failing", "1 while a step of the family keeps failing");
    describe_gauge!("pgretire_last_pass_timestamp_seconds", "When the engine last reached the database");
    describe_gauge!("pgretire_standby", "1 while the server is a standby");
}

fn label(family: &str) -> String {
    printable(family).into_owned()
}

pub(crate) fn count(family: &str, outcome: &Outcome) {
    let family = label(family);
    match outcome {
        Outcome::Created => counter!("pgretire_buckets_created_total", "family" => family),
        Outcome::Retired => counter!("pgretire_buckets_retired_total", "family" => family),
        Outcome::Restored => counter!("pgretire_buckets_restored_total", "family" => family),
        Outcome::Exported(export) => {
            counter!("pgretire_exported_rows_total", "family" => family.clone()).increment(export.rows.unsigned_abs());
            counter!("pgretire_exported_bytes_total", "family" => family.clone())
                .increment(export.bytes.unsigned_abs());
            counter!("pgretire_exports_total", "family" => family)
        }
        Outcome::ExportDeleted => counter!("pgretire_exports_deleted_total", "family" => family),
        Outcome::Failed(failure) => {
            counter!("pgretire_failures_total", "family" => family, "step" => failure.step.as_str())
        }
        Outcome::Waiting(wait) => counter!("pgretire_waits_total", "family" => family, "step" => wait.step.as_str()),
        _ => return,
    }
    .increment(1);
}

pub(crate) fn log(event: &Event) {
    let family = label(&event.family);
    match &event.outcome {
        Outcome::Failed(_) => tracing::error!(family, "{event}"),
        Outcome::Notice(_)
        | Outcome::Held(Held::Obstacle(_) | Held::StandingFence | Held::Rules(_) | Held::Brake(_) | Held::Clock(_)) => {
            tracing::warn!(family, "{event}")
        }
        Outcome::Fenced | Outcome::Sealed | Outcome::Confirmed | Outcome::Detached | Outcome::Elsewhere => {
            tracing::debug!(family, "{event}")
        }
        _ => tracing::info!(family, "{event}"),
    }
}

pub(crate) fn step_took(step: Step, duration: Duration) {
    histogram!("pgretire_step_seconds", "step" => step.as_str()).record(duration);
}

pub(crate) fn export_took(family: &str, duration: Duration) {
    histogram!("pgretire_export_seconds", "family" => label(family)).record(duration);
}

pub(crate) fn stalled(duration: Duration) {
    histogram!("pgretire_stall_seconds").record(duration);
}

pub(crate) fn family_stands(spec: &FamilySpec, overdue: Duration, failing: bool) {
    // With its flag off, an engine cannot tell what keeps a bucket from the others.
    gauge!("pgretire_overdue_seconds", "family" => label(&spec.name)).set(if spec.retire {
        overdue.as_secs_f64()
    } else {
        f64::NAN
    });
    gauge!("pgretire_family_failing", "family" => label(&spec.name)).set(u8::from(failing));
}

pub(crate) fn family_covered(spec: &FamilySpec, coverage: Duration) {
    let Some(margin) = spec.coverage_margin() else { return };
    gauge!("pgretire_coverage_seconds", "family" => label(&spec.name)).set(coverage);
    gauge!("pgretire_coverage_margin_seconds", "family" => label(&spec.name)).set(margin);
}

/// Alerts take the best replica's word, so one that cannot work must not say that all is well.
pub(crate) fn family_unknown(family: &str) {
    for name in ["pgretire_overdue_seconds", "pgretire_family_failing", "pgretire_coverage_seconds"] {
        gauge!(name, "family" => label(family)).set(f64::NAN);
    }
}

pub(crate) fn passed(standby: bool) {
    gauge!("pgretire_last_pass_timestamp_seconds")
        .set(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default());
    gauge!("pgretire_standby").set(u8::from(standby));
}
