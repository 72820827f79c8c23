//! The manifests' containers, run as processes with the arguments, variables and files that a pod would give them.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use pgretire_tests::{Deployment, Options, Ran, TestDb, blocking, eventually, pgretire};
use yaml_rust2::{Yaml, YamlLoader};

use crate::listener::Listener;
use crate::{MANUAL, read};

fn manifest(name: &str) -> Yaml {
    YamlLoader::load_from_str(&read(&format!("packaging/kubernetes/{name}.yaml"))).unwrap().remove(0)
}

fn items(list: &Yaml) -> impl Iterator<Item = &Yaml> {
    list.as_vec().into_iter().flatten()
}

fn named<'a>(list: &'a Yaml, name: &Yaml) -> &'a Yaml {
    items(list).find(|item| item["name"] == *name).unwrap_or_else(|| panic!("nothing is named {name:?}"))
}

fn text(value: &Yaml) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value:?} is no string"))
}

fn daemon_pod() -> Yaml {
    manifest("deployment")["spec"]["template"]["spec"].clone()
}

fn cron_pod() -> Yaml {
    manifest("cronjob")["spec"]["jobTemplate"]["spec"]["template"]["spec"].clone()
}

struct Pod {
    spec: Yaml,
    site: Deployment,
}

impl Pod {
    /// Mounts the ConfigMap and runs the init containers, on a database that has only the example's table.
    async fn initialize(spec: Yaml, db: TestDb) -> Self {
        let pod = Self { spec, site: Deployment::on(db).await };
        pod.site.daily_table("events", [-40, -1]).await;
        pod.mount_config("first", str::to_owned);
        for container in items(&pod.spec["initContainers"]) {
            Ran::of(pod.command(container)).await.exits(0);
        }
        pod
    }

    fn container(&self) -> &Yaml {
        &self.spec["containers"][0]
    }

    fn volume(&self) -> PathBuf {
        self.site.folder().join("volume")
    }

    /// As the kubelet does it: the files go into a new folder, and one link is swapped.
    fn mount_config(&self, version: &str, edit: impl Fn(&str) -> String) {
        let (files, link) = (self.site.folder().join(version), self.site.folder().join("link"));
        fs::create_dir(&files).unwrap();
        for (name, contents) in manifest("config")["data"].as_hash().unwrap() {
            fs::write(files.join(text(name)), edit(text(contents))).unwrap();
        }
        symlink(files, &link).unwrap();
        fs::rename(link, self.volume()).unwrap();
    }

    /// Only the mount's path and the address differ from the manifest.
    fn command(&self, container: &Yaml) -> Command {
        let mount = &container["volumeMounts"][0];
        let volume = named(&self.spec["volumes"], &mount["name"]);
        assert_eq!(volume["configMap"]["name"], manifest("config")["metadata"]["name"]);
        assert!(mount["subPath"].is_badvalue(), "a file that is mounted by subPath never changes");
        let secret = text(&container["envFrom"][0]["secretRef"]["name"]);
        assert!(read(MANUAL).contains(&format!("create secret generic {secret} --from-file=DATABASE_URL=")));

        let mut command = pgretire();
        command.env_clear().env("DATABASE_URL", self.site.url());
        for variable in items(&container["env"]) {
            let value = text(&variable["value"]).replace(text(&mount["mountPath"]), self.volume().to_str().unwrap());
            command.env(text(&variable["name"]), value);
        }
        let address = container["ports"][0]["containerPort"].as_i64().map(|port| format!("0.0.0.0:{port}"));
        for argument in items(&container["args"]).map(text) {
            let is_address = argument.contains(':');
            assert!(!is_address || address.as_deref() == Some(argument), "{argument} is not the container's port");
            command.arg(if is_address { "127.0.0.1:0" } else { argument });
        }
        command
    }

    async fn passes(&self, daemon: &Listener, probe: &str) -> bool {
        let request = &self.container()[probe]["httpGet"];
        assert_eq!(request["port"], self.container()["ports"][0]["name"]);
        daemon.get(text(&request["path"])).await.status == 200
    }
}

#[tokio::test]
async fn the_deployment_follows_its_config_map_and_stays_alive_without_its_database() {
    let pod = Pod::initialize(daemon_pod(), TestDb::dedicated(Options::default()).await).await;
    let daemon = Listener::start(pod.command(pod.container()), "serving").await;
    eventually("it is ready", async || pod.passes(&daemon, "readinessProbe").await).await;
    eventually("it creates ahead", async || pod.site.days("events").await == [-40, -1, 0, 1, 2, 3, 4]).await;

    // The shorter poll only lets the daemon miss its database sooner.
    let retiring = |config: &str| config.replace("retire = false", "retire = true\n[engine]\npoll_interval = '100 ms'");
    pod.mount_config("second", retiring);
    eventually("it drops", async || !pod.site.exists("events_m40").await).await;

    let server = pod.site.server().clone();
    blocking(move || server.crash()).await;
    eventually("it is not ready", async || !pod.passes(&daemon, "readinessProbe").await).await;
    assert!(pod.passes(&daemon, "livenessProbe").await);
    assert_eq!(daemon.terminate().await, Some(0));
}

#[tokio::test]
async fn the_cron_job_creates_ahead_and_drops_only_once_its_config_map_says_so() {
    let pod = Pod::initialize(cron_pod(), TestDb::new().await).await;
    Ran::of(pod.command(pod.container())).await.exits(0);
    assert_eq!(pod.site.days("events").await, [-40, -1, 0, 1, 2, 3, 4]);

    pod.mount_config("second", |config| config.replace("retire = false", "retire = true"));
    Ran::of(pod.command(pod.container())).await.exits(0);
    assert_eq!(pod.site.days("events").await, [-1, 0, 1, 2, 3, 4]);
}

#[test]
fn every_container_runs_the_same_image_without_privileges() {
    let image = daemon_pod()["containers"][0]["image"].clone();
    for pod in [daemon_pod(), cron_pod()] {
        assert_eq!(pod["securityContext"]["runAsNonRoot"].as_bool(), Some(true));
        for container in items(&pod["initContainers"]).chain(items(&pod["containers"])) {
            let security = &container["securityContext"];
            assert_eq!(container["image"], image);
            assert_eq!(security["readOnlyRootFilesystem"].as_bool(), Some(true));
            assert_eq!(security["allowPrivilegeEscalation"].as_bool(), Some(false));
            assert_eq!(security["capabilities"]["drop"][0].as_str(), Some("ALL"));
        }
    }
}

/// No schema says so, but the API server refuses a Deployment that does not.
#[test]
fn the_deployment_selects_its_own_pods() {
    let spec = &manifest("deployment")["spec"];
    for (label, value) in spec["selector"]["matchLabels"].as_hash().unwrap() {
        assert_eq!(spec["template"]["metadata"]["labels"][text(label)], *value);
    }
}
