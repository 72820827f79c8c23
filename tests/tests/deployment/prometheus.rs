//! A real Prometheus, set up as the manual says.

use std::fs;
use std::process::Command;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use pgretire_tests::{eventually, installed};
use serde_json::Value;
use tempfile::TempDir;

use crate::listener::Listener;
use crate::{MANUAL, in_repository, read};

const QUICKLY: &str = "global: { scrape_interval: 500ms }\n";

pub struct Prometheus {
    server: Listener,
    _folder: TempDir,
}

impl Prometheus {
    pub async fn scraping(daemon: &Listener) -> Self {
        let manual = read(MANUAL);
        let mut examples = manual.split("```yaml").skip(1).filter_map(|rest| rest.split("```").next());
        let config = examples.find(|example| example.contains("static_configs")).expect("the manual's example");
        let config = config
            .replace("127.0.0.1:9188", &daemon.address)
            .replace("/usr/share/pgretire", in_repository("packaging").to_str().unwrap());
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("prometheus.yml"), format!("{QUICKLY}{config}")).unwrap();

        let unpacked = Some(in_repository("target/tools/usr/bin/prometheus")).filter(|path| path.exists());
        let mut command = Command::new(unpacked.unwrap_or_else(|| installed("prometheus", "prometheus")));
        command.current_dir(&folder);
        command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:0"]);
        let server = Listener::start(command, "Listening on").await;
        eventually("Prometheus is ready", async || server.get("/-/ready").await.status == 200).await;
        Self { server, _folder: folder }
    }

    /// The labels and the present value of each series, except those that are NaN.
    pub async fn query(&self, query: &str) -> Vec<(Value, f64)> {
        let data = self.ask("query?query", query).await;
        let sample = |it: &Value| (it["metric"].clone(), it["value"][1].as_str().unwrap().parse::<f64>().unwrap());
        data["result"].as_array().unwrap().iter().map(sample).filter(|(_, value)| !value.is_nan()).collect()
    }

    /// What Grafana's `label_values(selector, label)` offers.
    pub async fn label_values(&self, selector: &str, label: &str) -> Vec<String> {
        serde_json::from_value(self.ask(&format!("label/{label}/values?match[]"), selector).await).unwrap()
    }

    async fn ask(&self, endpoint: &str, argument: &str) -> Value {
        let path = format!("/api/v1/{endpoint}={}", utf8_percent_encode(argument, NON_ALPHANUMERIC));
        let response = self.server.get(&path).await;
        assert_eq!(response.status, 200, "{argument}: {}", response.body);
        serde_json::from_str::<Value>(&response.body).unwrap()["data"].take()
    }
}
