//! The manual's config files.

use std::fs;

use pgretire_tests::{Ran, pgretire};

#[tokio::test]
async fn every_config_file_in_the_manual_loads() {
    let folder = tempfile::tempdir().unwrap();
    let mut examples = 0;
    for page in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs")).unwrap() {
        let page = page.unwrap().path();
        if page.extension().is_none_or(|extension| extension != "md") {
            continue;
        }
        let text = fs::read_to_string(&page).unwrap();
        let blocks = text.split("```toml").skip(1).map(|rest| rest.split("```").next().unwrap());
        for example in blocks.filter(|block| !block.contains("dependencies]")) {
            let file = folder.path().join(page.with_extension("toml").file_name().unwrap());
            fs::write(&file, example).unwrap();
            let mut load = pgretire();
            load.args(["migrate", "--print", "--config"]).arg(file);
            Ran::of(load).await.exits(0);
            examples += 1;
        }
    }
    assert!(examples > 0);
}
