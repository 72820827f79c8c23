//! A transaction of the application, which stays open while the history goes on.

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::task::JoinSet;
use tokio_postgres::{Client, Error, IsolationLevel};

use crate::actor::Bell;
use crate::calendar::Week;
use crate::history::Level;
use crate::model::{Model, Reply};

enum Order<Request> {
    Perform(Request),
    Commit,
    Rollback,
}

pub struct Writer<M: Model> {
    orders: mpsc::UnboundedSender<Order<M::Request>>,
    replies: mpsc::UnboundedReceiver<Result<Reply<M::Effect>>>,
    transaction: JoinSet<Result<(), Error>>,
    /// A call has not returned yet.
    pub busy: bool,
    /// It commits as soon as it is not busy.
    pub hurried: bool,
    /// The operation that took its snapshot, unless each statement takes its own.
    pub snapshot_op: Option<usize>,
    pub effects: Vec<M::Effect>,
    pub admitted: Vec<Week>,
}

impl<M: Model> Writer<M> {
    /// Returns once the transaction has its snapshot.
    pub async fn begin(client: &Arc<Mutex<Client>>, level: Level, op: usize, bell: &Bell) -> Self {
        let snapshot_op = level.keeps_its_snapshot().then_some(op);
        let level = match level {
            Level::ReadCommitted => IsolationLevel::ReadCommitted,
            Level::RepeatableRead => IsolationLevel::RepeatableRead,
            Level::Serializable => IsolationLevel::Serializable,
        };
        let (mut client, bell) = (client.clone().lock_owned().await, bell.clone());
        let ((orders, mut ordered), (reply, replies)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let (begun, has_begun) = oneshot::channel();
        let mut transaction = JoinSet::new();
        transaction.spawn(async move {
            let transaction = client.build_transaction().isolation_level(level).start().await?;
            transaction.batch_execute("SELECT 1").await?;
            begun.send(()).ok();
            loop {
                match ordered.recv().await {
                    Some(Order::Perform(request)) => drop(reply.send(M::perform(request, &transaction).await)),
                    Some(Order::Commit) => return transaction.commit().await,
                    Some(Order::Rollback) | None => return transaction.rollback().await,
                }
                bell.notify_one();
            }
        });
        has_begun.await.expect("a transaction begins");
        let (effects, admitted) = (Vec::new(), Vec::new());
        Self { orders, replies, transaction, busy: false, hurried: false, snapshot_op, effects, admitted }
    }

    pub fn call(&mut self, request: M::Request) {
        self.busy = true;
        self.order(Order::Perform(request));
    }

    /// What the call returned, if it has.
    pub fn collect(&mut self) -> Option<Result<Reply<M::Effect>>> {
        let reply = self.replies.try_recv().ok()?;
        self.busy = false;
        Some(reply)
    }

    /// Returns the effects that are now committed.
    pub async fn end(mut self, commit: bool) -> Result<Vec<M::Effect>, Error> {
        self.order(if commit { Order::Commit } else { Order::Rollback });
        self.transaction.join_next().await.expect("it ends once").unwrap()?;
        Ok(if commit { self.effects } else { Vec::new() })
    }

    fn order(&self, order: Order<M::Request>) {
        assert!(self.orders.send(order).is_ok(), "the transaction has ended");
    }
}
