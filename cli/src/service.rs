//! The library's parts, put together as a config file says.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use deadpool_postgres::Pool;
use pgretire::{ConfigError, Engine, Error, Problem, Sweep, Sweeper, printable};
use pgretire_families::Batches;

use crate::args::Global;
use crate::config::{BatchService, Config, DEFAULT_PATH, Mistake, Mistakes, Source};
use crate::connect;
use crate::exit::BadArgument;

pub struct Service {
    pub pool: Pool,
    pub engine: Engine,
    pub sweeper: Sweeper,
    pub has_sweeps: bool,
    pub batches: Option<Batches>,
    /// Where a run deletes stored objects.
    folder: Option<PathBuf>,
    family_names: Vec<String>,
    /// How many families and sweeps there are.
    parts: usize,
    source: Source,
}

/// The pool for the connection settings of the command line and the environment.
pub fn pool(global: &Global) -> Result<Pool, BadArgument> {
    connect::pool(global.database_url.as_deref()).map_err(|error| BadArgument(format!("{error:#}")))
}

impl Service {
    /// Reads the config file. Nothing connects yet.
    pub fn load(global: &Global) -> Result<Self> {
        let config = Config::load(global.config.as_deref().unwrap_or(Path::new(DEFAULT_PATH)))?;
        config.require_work().map_err(Mistakes::from)?;
        Self::new(global, config)
    }

    /// [`load`](Self::load), and then a look at the database. A mistake in the family that the command
    /// is `about` is an error.
    pub async fn validated(global: &Global, about: Option<&str>) -> Result<Self> {
        let service = Self::load(global)?;
        about.into_iter().try_for_each(|name| service.require_family(name))?;
        service.require_batch_schema().await?;
        service.find_mistakes(true, about).await?.warn();
        Ok(service)
    }

    pub fn new(global: &Global, config: Config) -> Result<Self> {
        let Config { source, engine, sweeper, families, sweeps, batches } = config;
        let (batches, objects) = batches.map(|BatchService { batches, objects }| (batches, objects)).unzip();
        let (queue, folder) = objects.flatten().unzip();
        let folder = folder.filter(|_| queue.as_ref().is_some_and(|queue| queue.rules().enabled));

        // The file's own come last, so that they are blamed for a name that is used twice.
        let mut kinds = batches.as_ref().map(Batches::sweeps).unwrap_or_default();
        kinds.extend(queue.map(|queue| Arc::new(queue) as _));
        kinds.extend(sweeps.into_iter().map(|sweep| Arc::new(sweep) as _));

        let pool = pool(global)?;
        let (has_sweeps, family_names) = (!kinds.is_empty(), families.iter().map(|spec| spec.name().into()).collect());
        let parts = families.len() + kinds.len();
        let placed = |group, error| match error {
            Error::Config(error) => Mistakes::from(place(&source, group, error)).into(),
            other => anyhow::Error::from(other),
        };
        let engine = Engine::new(pool.clone(), families, engine).map_err(|error| placed("families", error))?;
        let sweeper = Sweeper::new(pool.clone(), kinds, sweeper).map_err(|error| placed("sweeps", error))?;
        Ok(Self { pool, engine, sweeper, has_sweeps, batches, folder, family_names, parts, source })
    }

    /// Stores the batch families' settings, and returns what the database shows to be wrong in the config
    /// file. The engine and the sweeper leave those parts alone, so it is an error only if nothing else is left.
    pub async fn prepare_to_run(&self) -> Result<Mistakes> {
        self.require_batch_schema().await?;
        let mistakes = self.find_mistakes(true, None).await?;
        if let Some(batches) = &self.batches {
            batches.store_settings(&**self.pool.get().await.map_err(Error::from)?).await?;
        }
        Ok(mistakes)
    }

    /// Warns of mistakes, for the commands that come before the batch families' tables are made. Returns
    /// whether those are still missing.
    pub async fn validate_unmigrated(&self) -> Result<bool> {
        let missing = match self.require_batch_schema().await {
            Err(Error::NotMigrated { .. }) => true,
            other => other.map(|()| false)?,
        };
        self.find_mistakes(!missing, None).await?.warn();
        Ok(missing)
    }

    /// Only a run needs the folder, so `status` and `hold` work from any machine.
    pub fn require_folder(&self) -> Result<(), Mistakes> {
        let Some(folder) = self.folder.as_ref().filter(|folder| !folder.is_dir()) else { return Ok(()) };
        let problem = Problem::new(format!("{folder:?} is not a folder"), "name the one that holds the stored objects");
        Err(self.source.blame(&["batches", "objects", "folder"], problem).into())
    }

    /// Refuses a name on the command line that the config file lacks.
    pub fn require_family(&self, name: &str) -> Result<(), BadArgument> {
        if self.family_names.iter().any(|known| known == name) {
            return Ok(());
        }
        let known = self.family_names.join(", ");
        Err(BadArgument(format!("the config file has no family {name:?}; it has: {}", printable(&known))))
    }

    /// Whether `[families.NAME]` declares it, rather than `[batches]`.
    pub fn declares(&self, family: &str) -> bool {
        self.source.has(&["families", family])
    }

    /// Settings that are valid and probably not meant.
    pub fn warnings(&self) -> Vec<Problem> {
        self.batches.iter().flat_map(Batches::warnings).collect()
    }

    async fn require_batch_schema(&self) -> Result<(), Error> {
        let Some(batches) = &self.batches else { return Ok(()) };
        batches.require(&**self.pool.get().await?).await
    }

    async fn find_mistakes(&self, batches_installed: bool, about: Option<&str>) -> Result<Mistakes> {
        let sweeps = async { if self.has_sweeps { self.sweeper.validate().await } else { Ok(Vec::new()) } };
        let (families, sweeps) = tokio::try_join!(self.engine.validate(), sweeps)?;
        let own_tables = self.source.has(&["batches", "own_tables"]);
        let (mut mistakes, mut wrong) = (Vec::new(), HashSet::new());
        for (group, errors) in [("families", families), ("sweeps", sweeps)] {
            for error in errors {
                let declared = error.section.as_ref().is_none_or(|name| self.source.has(&[group, name]));
                if declared || batches_installed || (own_tables && group == "families" && error.key == "table") {
                    wrong.insert((group, error.section.clone()));
                    mistakes.push(place(&self.source, group, error));
                }
            }
        }
        let mistakes = Mistakes::from_iter(mistakes);
        let is_fatal = wrong.len() >= self.parts || wrong.contains(&("families", about.map(str::to_owned)));
        if is_fatal && !mistakes.is_empty() { Err(mistakes.into()) } else { Ok(mistakes) }
    }
}

/// Finds the section that a complaint about a family or a sweep belongs to.
fn place(source: &Source, group: &str, error: ConfigError) -> Mistake {
    match error.section.clone() {
        Some(name) if source.has(&[group, &name]) => source.place(&[group, &name], error),
        Some(_) if source.has(&["batches", "own_tables"]) => source.blame(&["batches", "own_tables"], error.problem),
        Some(_) => source.blame(&["batches"], error.problem),
        None => source.place(&[if group == "families" { "engine" } else { "sweeper" }], error),
    }
}
