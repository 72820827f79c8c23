//! Making a writer's call through the families' public interface, and judging its answer.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use pgretire::{Clock, enqueue};
use pgretire_families::{Answer, BatchError, BatchId, Batches, FileId, LeaseId, Page, Refusal, Upload};
use time::OffsetDateTime;
use tokio_postgres::Transaction;

use super::vocabulary::LEASE;
use super::{Batch, Call, Effect, File, LINES, Service, batches};
use crate::calendar::{DAY, Expiry, Family, Time, Week, instant, time_of};
use crate::mailbox::QUEUE;
use crate::model::{Occasion, Reply, conflict};

const WHOLE: Page = Page::first(100);
const LEASED: Duration = Duration::from_secs(LEASE as u64);

/// A row that somebody has locked is left alone, so these never wait.
const ADD_TO_COUNTS: &str = "
    UPDATE batch.owner_counts SET files = files + 5, batches = batches - 2
    WHERE owner = (SELECT owner FROM batch.owner_counts WHERE owner = $1 FOR UPDATE SKIP LOCKED)
    RETURNING 5::bigint, -2::bigint";
const LOSE_COUNTS: &str = "
    DELETE FROM batch.owner_counts
    WHERE owner = (SELECT owner FROM batch.owner_counts WHERE owner = $1 FOR UPDATE SKIP LOCKED)
    RETURNING -files, -batches";

/// A call, and its objects as the model knew them when it was made.
pub struct Request {
    call: Call,
    now: Time,
    /// No other request of the history has it.
    label: String,
    file: Option<(i64, File)>,
    batch: Option<(i64, Batch)>,
    lease: Option<(LeaseId, Vec<i32>)>,
}

/// What an accepted call does, the weeks that it is admitted to, and the lines that it read, if any.
type Accepted = (Effect, Vec<Week>, Option<usize>);

fn choose<T: Clone>(objects: &BTreeMap<i64, T>, nth: usize, suits: impl Fn(&T) -> bool) -> Option<(i64, T)> {
    let (suited, others): (Vec<_>, Vec<_>) = objects.iter().rev().partition(|(_, object)| suits(object));
    suited.into_iter().chain(others).cycle().nth(nth).map(|(id, object)| (*id, object.clone()))
}

fn archive_week(start: Option<OffsetDateTime>) -> Option<Week> {
    start.map(|start| Family::Archive.at(time_of(start)))
}

impl Request {
    pub fn new(service: &Service, call: &Call, Occasion { now, sweeping, .. }: Occasion) -> Option<Self> {
        let (mut file, mut batch, mut lease) = (None, None, None);
        match *call {
            Call::Create { file: nth, .. }
            | Call::CompleteUpload { file: nth }
            | Call::DeleteFile { file: nth, .. }
            | Call::ReadLines { file: nth } => {
                file = Some(choose(&service.files, nth, |file| !file.deleted)?);
            }
            Call::UndeleteFile { file: nth } => file = Some(choose(&service.files, nth, |file| file.deleted)?),
            Call::UndeleteBatch { batch: nth } => batch = Some(choose(&service.batches, nth, |batch| batch.deleted)?),
            Call::Extend { lease: nth } | Call::Answer { lease: nth } => {
                lease = Some(service.leases.iter().rev().cycle().nth(nth)?.clone());
            }
            Call::Finish { batch: nth } | Call::FinishEarly { batch: nth } | Call::Cancel { batch: nth } => {
                batch = Some(choose(&service.batches, nth, Batch::is_unfinished)?)
            }
            Call::Archive { batch: nth } | Call::Retry { batch: nth, .. } | Call::ReadResults { batch: nth } => {
                batch = Some(choose(&service.batches, nth, |batch| batch.finished && !batch.deleted)?);
            }
            Call::DeleteBatch { batch: nth, .. } => {
                batch = Some(choose(&service.batches, nth, |batch| !batch.deleted)?)
            }
            // A recount that is under way could mend one wrong count and leave part of the next.
            Call::Miscount { owner, .. } if sweeping || service.miscounts.contains_key(owner) => return None,
            Call::Upload { .. }
            | Call::Claim { .. }
            | Call::List { .. }
            | Call::Enqueue { .. }
            | Call::Miscount { .. } => {}
        }
        let file = file.or_else(|| batch.as_ref().map(|(_, batch)| (batch.file, service.files[&batch.file].clone())));
        Some(Self { call: call.clone(), now, label: format!("call {}", service.requests_made), file, batch, lease })
    }

    pub async fn perform(self, transaction: &Transaction<'_>) -> Result<Reply<Effect>> {
        let (max_expiry, retiring) = match self.call {
            Call::Upload { max_expiry, .. } => (max_expiry, true),
            Call::Retry { cutoff: Some(max_expiry), .. } => (max_expiry, true),
            _ => (Expiry::Short, false),
        };
        let service = batches(max_expiry, [retiring; 2], &Clock::manual(instant(self.now)));
        let window = match self.call {
            Call::DeleteFile { window, .. } | Call::DeleteBatch { window, .. } => window,
            _ => 0,
        };
        let settings = format!("(t,{},{retiring},{window} s,f,t)", max_expiry.seconds());
        transaction.batch_execute(&format!("SET LOCAL harness.settings = '{settings}'")).await?;
        let call = &self.call;
        match self.send(&service, transaction).await {
            Ok((effect, weeks, read)) => {
                ensure!(!self.is_past_cutoff(), "{call:?} was accepted past its cut-off");
                ensure!(read.is_none_or(|lines| lines == LINES as usize), "{call:?} read {read:?} lines");
                Ok(Reply::Accepted(effect, weeks))
            }
            Err(BatchError::Refused(refusal)) => self.judge(refusal),
            Err(BatchError::Failed(error)) => match conflict(error.code()) {
                Some(conflict) => Ok(Reply::Aborted(conflict)),
                None => bail!("{call:?} failed: {error}"),
            },
            Err(error) => bail!("{call:?} failed: {error}"),
        }
    }

    fn judge(&self, refusal: Refusal) -> Result<Reply<Effect>> {
        let closed = match refusal {
            Refusal::InputRetiring | Refusal::InputExpired => Some(self.input()),
            Refusal::ResultsRetiring | Refusal::ResultsExpired => self.batch.as_ref().and_then(|(_, it)| it.archive),
            Refusal::PastRetryCutoff if self.is_past_cutoff() => None,
            // A rival came first, the snapshot is older than the object, or no engine has made the week yet.
            Refusal::FileDeleted
            | Refusal::BatchDeleted
            | Refusal::BatchFinished
            | Refusal::BatchUnfinished
            | Refusal::RequestNotPending
            | Refusal::RequestsPending
            | Refusal::LeaseLost
            | Refusal::UploadIncomplete
            | Refusal::NotDeleted
            | Refusal::PastUndeleteWindow
            | Refusal::OnHold
            | Refusal::UnknownFile
            | Refusal::UnknownBatch
            | Refusal::WeekMissing => None,
            _ => bail!("{:?} was refused: {refusal}", self.call),
        };
        Ok(Reply::Refused(refusal.constraint(), closed))
    }

    fn is_past_cutoff(&self) -> bool {
        let (Call::Retry { cutoff: Some(expiry), .. }, Some((_, file)), Some((_, batch))) =
            (&self.call, &self.file, &self.batch)
        else {
            return false;
        };
        self.now > file.uploaded_at.min(batch.created_at) + expiry.retention() - DAY
    }

    /// The week of the call's file, or of the one that it uploads.
    fn input(&self) -> Week {
        self.file.as_ref().map_or(Family::Templates.at(self.now), |(_, file)| file.week())
    }

    async fn send(&self, service: &Batches, tx: &Transaction<'_>) -> Result<Accepted, BatchError> {
        let file = self.file.as_ref().map_or(0, |(id, _)| *id);
        let batch = self.batch.as_ref().map_or(0, |(id, _)| *id);
        let input = vec![self.input()];
        Ok(match self.call {
            Call::Upload { owner, max_expiry, in_parts } => {
                (self.upload(service, tx, owner, max_expiry, in_parts).await?, input, None)
            }
            Call::CompleteUpload { .. } => {
                service.complete_upload(tx, FileId(file)).await?;
                (Effect::UploadCompleted(file), input, None)
            }
            Call::Claim { .. } | Call::Extend { .. } | Call::Answer { .. } => {
                (self.work(service, tx).await?, Vec::new(), None)
            }
            Call::FinishEarly { .. } => {
                service.finish(tx, BatchId(batch)).await?;
                (Effect::Answered { batch, lease: None, answers: Vec::new(), finished: true }, Vec::new(), None)
            }
            Call::Cancel { .. } => {
                service.cancel(tx, BatchId(batch)).await?;
                (Effect::Cancelled(batch), Vec::new(), None)
            }
            Call::UndeleteFile { .. } => {
                service.undelete_file(tx, FileId(file)).await?;
                (Effect::FileUndeleted(file, self.now), input, None)
            }
            Call::UndeleteBatch { .. } => {
                let undeleted = service.undelete_batch(tx, BatchId(batch)).await?;
                let finished = undeleted.finished_at.is_some();
                let weeks = input.into_iter().filter(|_| !finished).chain(archive_week(undeleted.archive_bucket));
                (Effect::BatchUndeleted { batch, at: self.now, finished }, weeks.collect(), None)
            }
            Call::List { owner } => (list(service, tx, owner).await?, Vec::new(), None),
            Call::Create { owner, .. } => {
                let id = service.create(tx, owner, FileId(file)).await?.id.0;
                (Effect::Created(id, Batch { owner, file, created_at: self.now, ..Batch::default() }), input, None)
            }
            Call::Finish { .. } => (self.finish(service, tx, batch).await?, input, None),
            Call::Archive { .. } => {
                let week = archive_week(service.archive(tx, BatchId(batch)).await?.archive_bucket).unwrap();
                (Effect::Archived { batch, week }, vec![week], None)
            }
            Call::Retry { line, .. } => {
                let retried = match line {
                    Some(line) => service.retry_requests(tx, BatchId(batch), &[line]).await?,
                    None => service.retry(tx, BatchId(batch)).await?,
                };
                let archive = archive_week(retried.archive_bucket);
                (Effect::Retried { batch, line, archive }, input.into_iter().chain(archive).collect(), None)
            }
            Call::DeleteFile { window, .. } => {
                service.delete_file(tx, FileId(file)).await?;
                (Effect::FileDeleted(file, self.now + window), Vec::new(), None)
            }
            Call::DeleteBatch { window, .. } => {
                service.delete_batch(tx, BatchId(batch)).await?;
                (Effect::BatchDeleted(batch, self.now + window), Vec::new(), None)
            }
            Call::ReadLines { .. } => {
                (Effect::Nothing, input, Some(service.lines(tx, FileId(file), WHOLE).await?.len()))
            }
            Call::ReadResults { .. } => {
                let archive = archive_week(service.batch(tx, BatchId(batch)).await?.archive_bucket);
                let read = service.results(tx, BatchId(batch), WHOLE).await?.len();
                (Effect::Nothing, archive.into_iter().collect(), Some(read))
            }
            Call::Enqueue { key } => {
                enqueue(tx, QUEUE, key, &self.label, None).await?;
                (Effect::Enqueued(self.label.clone()), Vec::new(), None)
            }
            Call::Miscount { owner, loses_row } => {
                let row = tx.query_opt(if loses_row { LOSE_COUNTS } else { ADD_TO_COUNTS }, &[&owner]).await?;
                (row.map_or(Effect::Nothing, |by| Effect::Miscounted(owner, [by.get(0), by.get(1)])), Vec::new(), None)
            }
        })
    }

    async fn upload(
        &self,
        service: &Batches,
        tx: &Transaction<'_>,
        owner: &'static str,
        max_expiry: Expiry,
        in_parts: bool,
    ) -> Result<Effect, BatchError> {
        let upload = Upload::by(owner).object_key(&self.label);
        let upload = if in_parts { upload.in_parts() } else { upload };
        let stored = service.upload(tx, upload, &[&self.label; LINES as usize]).await?;
        let expires_at = self.now + max_expiry.seconds();
        assert_eq!(stored.expires_at, instant(expires_at));
        let file = File {
            owner,
            name: self.label.clone(),
            uploaded_at: self.now,
            expires_at,
            complete: !in_parts,
            deleted: false,
            erase_at: 0,
        };
        Ok(Effect::Uploaded(stored.id.0, file))
    }

    /// A retry may come between the reading and the recording, and leave more to do.
    async fn finish(&self, service: &Batches, tx: &Transaction<'_>, batch: i64) -> Result<Effect, BatchError> {
        let pending = service.pending(tx, BatchId(batch), WHOLE).await?;
        let answers: Vec<_> = pending.iter().map(|line| (line.line, self.label.clone())).collect();
        let recorded: Vec<_> = answers.iter().map(|(line, text)| (*line, Answer::Succeeded(text.clone()))).collect();
        service.record(tx, BatchId(batch), &recorded).await?;
        let finished = match service.finish(tx, BatchId(batch)).await {
            Err(BatchError::Refused(Refusal::RequestsPending)) => false,
            other => other.map(|_| true)?,
        };
        Ok(Effect::Answered { batch, lease: None, answers, finished })
    }

    async fn work(&self, service: &Batches, tx: &Transaction<'_>) -> Result<Effect, BatchError> {
        let until = self.now + LEASE;
        match (&self.call, self.lease.clone()) {
            (&Call::Claim { most }, _) => {
                let leases = service.claim(tx, most, LEASED).await?;
                assert!(leases.iter().map(|lease| lease.requests.len()).sum::<usize>() <= most as usize);
                let leases = leases.iter().map(|it| (it.id, it.requests.iter().map(|request| request.line).collect()));
                Ok(Effect::Claimed { leases: leases.collect(), at: self.now, until })
            }
            (Call::Extend { .. }, Some((lease, lines))) => {
                Ok(Effect::Extended { lease, lines: service.extend(tx, lease, &lines, LEASED).await?, until })
            }
            (_, lease) => {
                let (lease, lines) = lease.unwrap();
                let given: Vec<_> = lines.iter().map(|line| (*line, Answer::Failed(self.label.clone()))).collect();
                let finished = service.answer(tx, lease, &given).await?.finished_at.is_some();
                let answers = lines.iter().map(|line| (*line, self.label.clone())).collect();
                Ok(Effect::Answered { batch: lease.batch.0, lease: Some(lease.number), answers, finished })
            }
        }
    }
}

/// The date that a listing shows is a promise.
async fn list(service: &Batches, tx: &Transaction<'_>, owner: &str) -> Result<Effect, BatchError> {
    let files = service.list_files(tx, owner, None, WHOLE.size).await?;
    assert!(files.is_sorted_by(|a, b| a.id > b.id) && files.iter().all(|file| file.owner == owner));
    let batches = service.list_batches(tx, owner, None, WHOLE.size).await?;
    let dates = batches.iter().filter_map(|batch| {
        Some((archive_week(batch.archive_bucket)?, time_of(batch.kept_until.unwrap().finite().unwrap())))
    });
    Ok(Effect::Promised(dates.collect()))
}
