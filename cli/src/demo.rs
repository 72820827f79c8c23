//! `pgretire demo`: months of a batch service, played on a throwaway server.

/// Plays the demo on standard output.
pub async fn run() -> anyhow::Result<()> {
    anyhow::bail!("the demo is not built yet")
}
