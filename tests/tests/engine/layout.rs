//! The order of the engine's folders.

use std::fs;
use std::path::Path;

const LAYERS: [&str; 11] = [
    "model",
    "telemetry",
    "db",
    "catalog",
    "registry",
    "provision",
    "retire",
    "schedule",
    "operator",
    "sweep",
    "outbox",
];

fn source(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| source(&entry.unwrap().path())).collect(),
        Err(_) => fs::read_to_string(path).unwrap_or_default(),
    }
}

#[test]
fn a_folder_uses_only_those_above_it_and_never_the_crate_root() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../engine/src");
    for (position, layer) in LAYERS.iter().enumerate() {
        let text = source(&root.join(format!("{layer}.rs"))) + &source(&root.join(layer));
        assert!(!text.is_empty(), "{layer}");
        // The outbox is a sweep, and the sweeper lists its queues.
        let allowed = if *layer == "sweep" { &LAYERS[..] } else { &LAYERS[..=position] };
        for line in text.lines().filter(|line| !line.trim_start().starts_with("//")) {
            for path in line.split("crate::").skip(1) {
                let used = path.split(|c: char| !c.is_alphanumeric()).next().unwrap();
                assert!(allowed.contains(&used), "{layer}: {line}");
            }
        }
    }
}
