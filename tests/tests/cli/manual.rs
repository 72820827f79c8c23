//! The manual's config files.

use std::fs;

use pgretire_tests::{Ran, pgretire};

const PAGES: [&str; 4] = [
    include_str!("../../../docs/configuration.md"),
    include_str!("../../../docs/export.md"),
    include_str!("../../../docs/getting-started.md"),
    include_str!("../../../docs/tables.md"),
];

#[tokio::test]
async fn the_config_files_in_the_manual_load() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for page in PAGES {
        assert!(page.contains("```toml"));
        for example in page.split("```toml").skip(1).map(|rest| rest.split("```").next().unwrap()) {
            fs::write(&file, example).unwrap();
            let mut load = pgretire();
            load.args(["migrate", "--print", "--config"]).arg(file.path());
            Ran::of(load).await.exits(0);
        }
    }
}
