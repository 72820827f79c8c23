//! Waiting for conditions.

use std::time::Duration;

use tokio::time::{sleep, timeout};

/// Long enough that only a hang, and never a loaded machine, reaches it.
pub const DEADLINE: Duration = Duration::from_secs(120);

/// Awaits `future`, and fails the test rather than hang. `what` names it in the failure.
pub async fn within_deadline<T>(what: &str, future: impl Future<Output = T>) -> T {
    let outcome = timeout(DEADLINE, future).await;
    outcome.unwrap_or_else(|_| panic!("still waiting after {DEADLINE:?}: {what}"))
}

/// Polls until `condition` holds: `eventually("it is gone", async || ...).await`.
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    eventually_some(what, async || condition().await.then_some(())).await;
}

/// Polls until `probe` finds something.
pub async fn eventually_some<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    within_deadline(what, async {
        let mut pause = Duration::from_millis(1);
        loop {
            if let Some(found) = probe().await {
                return found;
            }
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(20));
        }
    })
    .await
}
