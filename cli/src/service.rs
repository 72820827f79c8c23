//! The library's parts, put together as a config file says.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use deadpool_postgres::Pool;
use pgretire::{ConfigError, Engine, Error, Finding, FindingKind, Problem, Settings, Sweep, Sweeper, printable};
use pgretire_families::Batches;

use crate::args::Global;
use crate::config::{BatchService, Config, ConfigFile, FamilyRule, Mistake, Mistakes, Source};
use crate::connect;
use crate::discovery::{Found, Members, of_family};
use crate::exit::BadArgument;

/// How many families an error lists.
const NAMES_SHOWN: usize = 20;

pub struct Service {
    pub pool: Pool,
    pub engine: Engine,
    pub sweeper: Sweeper,
    pub has_sweeps: bool,
    pub batches: Option<Batches>,
    pub file: ConfigFile,
    pub poll_interval: Duration,
    pub members: Members,
    rules: Vec<FamilyRule>,
    found: Found,
    /// The tables that sections name outright.
    outright: Vec<String>,
    /// Where a run deletes stored objects.
    folder: Option<PathBuf>,
    family_names: Vec<String>,
    /// How many families and sweeps there are.
    parts: usize,
    source: Source,
}

/// What the database shows to be wrong in a config file.
pub struct Faults {
    pub mistakes: Mistakes,
    /// The families and sweeps that they concern.
    wrong: HashSet<(&'static str, Option<String>)>,
}

/// The pool for the connection settings of the command line and the environment.
pub fn pool(global: &Global) -> Result<Pool, BadArgument> {
    connect::pool(global.database_url.as_deref()).map_err(|error| BadArgument(format!("{error:#}")))
}

/// An engine without families, for the commands that need no config.
pub fn bare_engine(global: &Global) -> Result<Engine> {
    Ok(Engine::new(pool(global)?, Vec::new(), Settings::default())?)
}

impl Service {
    /// Reads the config file. Nothing connects yet, so its rules have no families.
    pub fn read(global: &Global) -> Result<Self> {
        let file = ConfigFile::read(global.config.as_deref())?;
        Config::parse(&file, &[])?.require_work().map_err(Mistakes::from)?;
        Self::new(pool(global)?, file, Found::default(), Members::default())
    }

    /// [`read`](Self::read), and then [`discover`](Self::discover).
    pub async fn load(global: &Global) -> Result<Self> {
        Self::read(global)?.discover().await
    }

    /// The same, where there need be no config file.
    pub async fn load_if_any(global: &Global, file: ConfigFile) -> Result<Self> {
        Config::parse(&file, &[])?;
        Self::new(pool(global)?, file, Found::default(), Members::default())?.discover().await
    }

    /// Looks the rules up only if `family` may be one of theirs.
    pub async fn load_for(global: &Global, family: Option<&str>) -> Result<Self> {
        let service = Self::read(global)?;
        let Some(family) = family.filter(|name| service.require_family(name).is_err()) else { return Ok(service) };
        let service = service.discover().await?;
        service.require_family(family)?;
        Ok(service)
    }

    /// [`load`](Self::load), and then a look at the database. A mistake in the family that the command
    /// is `about` is an error.
    pub async fn validated(global: &Global, about: Option<&str>) -> Result<Self> {
        let service = Self::load(global).await?;
        about.into_iter().try_for_each(|name| service.families_named(name).map(drop))?;
        service.require_batch_schema().await?;
        service.unless_fatal(service.find_faults(true).await?, about)?.warn();
        Ok(service)
    }

    /// With a family for each table that the rules find.
    pub async fn discover(self) -> Result<Self> {
        Ok(self.rediscover().await?.unwrap_or(self))
    }

    /// The service that takes this one's place, if the rules now find other tables.
    pub async fn rediscover(&self) -> Result<Option<Self>> {
        let found = self.found.look_again(&self.engine, &self.rules, &self.outright).await?;
        (found != self.found).then(|| self.with_tables(found)).transpose()
    }

    fn with_tables(&self, found: Found) -> Result<Self> {
        let others = self.family_names.iter().filter(|name| !self.members.rule_of.contains_key(*name));
        let members = found.members(&self.rules, &others.map(String::as_str).collect(), &self.source);
        Self::new(self.pool.clone(), self.file.clone(), found, members)
    }

    /// The service of another config file, on the same database.
    pub async fn reconfigured(&self, file: ConfigFile) -> Result<Self> {
        Config::parse(&file, &[])?.require_work().map_err(Mistakes::from)?;
        let next = Self::new(self.pool.clone(), file, Found::default(), Members::default())?;
        next.with_tables(self.found.look_again(&next.engine, &next.rules, &next.outright).await?)
    }

    fn new(pool: Pool, file: ConfigFile, found: Found, mut members: Members) -> Result<Self> {
        let config = Config::parse(&file, &std::mem::take(&mut members.specs))?;
        let Config { source, engine, sweeper, families, rules, sweeps, batches, .. } = config;
        let (batches, objects) = batches.map(|BatchService { batches, objects, .. }| (batches, objects)).unzip();
        let (queue, folder) = objects.flatten().unzip();
        let folder = folder.filter(|_| queue.as_ref().is_some_and(|queue| queue.rules().enabled));

        // The file's own come last, so that they are blamed for a name that is used twice.
        let mut kinds = batches.as_ref().map(Batches::sweeps).unwrap_or_default();
        kinds.extend(queue.map(|queue| Arc::new(queue) as _));
        kinds.extend(sweeps.into_iter().map(|sweep| Arc::new(sweep) as _));

        let (has_sweeps, family_names) = (!kinds.is_empty(), families.iter().map(|spec| spec.name().into()).collect());
        let declared = families.iter().filter(|spec| !members.rule_of.contains_key(spec.name()));
        let outright = declared.map(|spec| spec.table().to_owned()).collect();
        let (parts, poll_interval) = (families.len() + kinds.len(), engine.poll_interval);
        let placed = |group, error| match error {
            Error::Config(error) => Mistakes::from(place(&source, group, error)).into(),
            other => anyhow::Error::from(other),
        };
        let engine = Engine::new(pool.clone(), families, engine).map_err(|error| placed("families", error))?;
        let sweeper = Sweeper::new(pool.clone(), kinds, sweeper).map_err(|error| placed("sweeps", error))?;
        Ok(Self {
            pool,
            engine,
            sweeper,
            has_sweeps,
            batches,
            file,
            poll_interval,
            members,
            rules,
            found,
            outright,
            folder,
            family_names,
            parts,
            source,
        })
    }

    /// Stores the batch families' settings, and returns what the database shows to be wrong in the config
    /// file. The engine and the sweeper leave those parts alone, so it is an error only if nothing else is left.
    pub async fn prepare_to_run(&self) -> Result<Mistakes> {
        let mistakes = self.unless_fatal(self.validate().await?, None)?;
        self.store_settings().await?;
        Ok(mistakes)
    }

    pub async fn validate(&self) -> Result<Faults> {
        self.require_batch_schema().await?;
        self.find_faults(true).await
    }

    pub async fn store_settings(&self) -> Result<(), Error> {
        let Some(batches) = &self.batches else { return Ok(()) };
        batches.store_settings(&**self.pool.get().await?).await
    }

    /// Warns of mistakes, for the commands that come before the batch families' tables are made. Returns
    /// whether those are still missing.
    pub async fn validate_unmigrated(&self) -> Result<bool> {
        let missing = match self.require_batch_schema().await {
            Err(Error::NotMigrated { .. }) => true,
            other => other.map(|()| false)?,
        };
        self.unless_fatal(self.find_faults(!missing).await?, None)?.warn();
        Ok(missing)
    }

    /// The registered families that a rule may have had, and whose tables are gone.
    pub async fn vanished(&self) -> Result<Vec<Problem>, Error> {
        let others = if self.rules.is_empty() { Vec::new() } else { self.engine.other_families().await? };
        let gone = |name| {
            Problem::new(
                format!("the table of the family {name} is gone"),
                "`pgretire forget` takes it out of the registry",
            )
        };
        Ok(others.into_iter().filter(|family| !family.has_table).map(|family| gone(family.name)).collect())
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
        let known = self.family_names[..self.family_names.len().min(NAMES_SHOWN)].join(", ");
        let more = if self.family_names.len() > NAMES_SHOWN { " and more" } else { "" };
        let known = if known.is_empty() { "none".into() } else { printable(&known) };
        Err(BadArgument(format!("the config file has no family {name:?}; it has: {known}{more}")))
    }

    /// What the engine knows nothing of: the tables that a rule could not make families of, and the batch settings.
    pub async fn findings(&self) -> Result<Vec<Finding>, Error> {
        let refused = |mistake: &Mistake| Finding::new("config", FindingKind::Refused, mistake.to_string());
        let mut findings: Vec<_> = self.members.mistakes.iter().map(refused).collect();
        if let Some(batches) = &self.batches {
            let differing = batches.compare_settings(&**self.pool.get().await?).await?;
            findings.extend(differing.map(|problem| Finding::new("batches", FindingKind::Rules, problem.to_string())));
        }
        Ok(findings)
    }

    pub fn is_rule(&self, name: &str) -> bool {
        self.rules.iter().any(|rule| rule.template.name() == name)
    }

    /// The family of this name, or all of the rule of this name.
    pub fn families_named<'a>(&'a self, name: &'a str) -> Result<Vec<&'a str>, BadArgument> {
        if !self.is_rule(name) {
            return self.require_family(name).map(|()| vec![name]);
        }
        let members = self.members.rule_of.iter().filter(|(_, rule)| self.rules[**rule].template.name() == name);
        Ok(members.map(|(family, _)| family.as_str()).collect())
    }

    pub fn family_names(&self) -> Vec<&str> {
        self.family_names.iter().map(String::as_str).collect()
    }

    /// Whether `[families.NAME]` declares it, rather than `[batches]`.
    pub fn declares(&self, family: &str) -> bool {
        self.source.has(&["families", family]) || self.members.rule_of.contains_key(family)
    }

    /// Settings that are valid and probably not meant.
    pub fn warnings(&self) -> Vec<Problem> {
        self.batches.iter().flat_map(Batches::warnings).chain(self.members.warnings.iter().cloned()).collect()
    }

    async fn require_batch_schema(&self) -> Result<(), Error> {
        let Some(batches) = &self.batches else { return Ok(()) };
        batches.require(&**self.pool.get().await?).await
    }

    async fn find_faults(&self, batches_installed: bool) -> Result<Faults> {
        let sweeps = async { if self.has_sweeps { self.sweeper.validate().await } else { Ok(Vec::new()) } };
        let (families, sweeps) = tokio::try_join!(self.engine.validate(), sweeps)?;
        let own_tables = self.source.has(&["batches", "own_tables"]);
        let (mut mistakes, mut wrong) = (self.members.mistakes.clone(), HashSet::new());
        for (group, errors) in [("families", families), ("sweeps", sweeps)] {
            for error in errors {
                let declared = error.section.as_ref().is_none_or(|name| self.source.has(&[group, name]));
                let member = error.section.as_ref().and_then(|name| self.members.rule_of.get_key_value(name));
                if let Some((name, rule)) = member.filter(|_| group == "families") {
                    let rule = &self.rules[*rule];
                    let key = if error.key == "table" { rule.key } else { error.key };
                    mistakes
                        .push(self.source.blame(&[group, rule.template.name(), key], of_family(name, error.problem)));
                    wrong.insert((group, error.section));
                } else if declared || batches_installed || (own_tables && group == "families" && error.key == "table") {
                    wrong.insert((group, error.section.clone()));
                    mistakes.push(place(&self.source, group, error));
                }
            }
        }
        Ok(Faults { mistakes: Mistakes::from_iter(mistakes), wrong })
    }

    fn unless_fatal(&self, Faults { mistakes, wrong }: Faults, about: Option<&str>) -> Result<Mistakes> {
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
