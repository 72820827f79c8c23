//! The batch families of one schema.

use pgretire::{ConfigError, FamilySpec, Ident, Interval, Period, Problem};

use crate::BatchConfig;
use crate::config::SECTION;
use crate::guards::{ArchiveCompletion, ArchiveGuard, TemplatesCompletion, TemplatesGuard};
use crate::names::Names;
use crate::weeks::Weeks;

/// The two batch families, their schema and their writer side.
///
/// The calls that take a transaction work at any isolation level and through any pooler. Their locks
/// last until it ends. A [`Refusal`](crate::Refusal) changes nothing and leaves the transaction usable.
/// After any other error, or if a call's future is dropped, roll the transaction back.
#[derive(Clone, Debug)]
pub struct Batches {
    pub(crate) config: BatchConfig,
    pub(crate) names: Names,
    retention: Period,
}

impl Batches {
    /// Checks the settings. It does no I/O.
    pub fn new(config: BatchConfig) -> Result<Self, ConfigError> {
        config.check_cadences()?;
        let batches = Self { names: Names::new(&config.schema)?, retention: config.retention()?, config };
        for spec in batches.specs() {
            spec.check().map_err(|error| ConfigError::new(Some(SECTION), error.key, error.problem))?;
        }
        Ok(batches)
    }

    /// The families to give the engine: the archive, then the templates.
    pub fn specs(&self) -> Vec<FamilySpec> {
        let (archive_table, templates_table) = self.partitioned_tables();
        let Self { config, names, retention } = self;
        let erases = config.own_tables.is_none();
        let weeks = Weeks { clock: config.clock.clone(), max_expiry_seconds: config.max_expiry_seconds as f64 };
        let weekly = |name: &str, table| {
            let spec = FamilySpec::new(name, table, Interval::Week, *retention).premake(config.premake);
            if config.brake { spec } else { spec.brake(false) }
        };
        let templates = weekly(&names.templates_family, templates_table)
            .guard(TemplatesGuard {
                names: names.clone(),
                erases,
                weeks: weeks.clone(),
                file_column: self.template_file_column(),
            })
            .companion(names.table("files"))
            .retire(config.retire_templates);
        vec![
            weekly(&names.archive_family, archive_table)
                .companion(names.table("requests"))
                .companion(names.table("batches"))
                .guard(ArchiveGuard { names: names.clone(), erases, weeks })
                .completion(ArchiveCompletion { names: names.clone(), clock: config.clock.clone() })
                .retire(config.retire_archive),
            // The built-in tables file a template under its own instant, and go in groups without a completion.
            if erases { templates } else { templates.completion(TemplatesCompletion { names: names.clone() }) },
        ]
    }

    /// The outbox queue that receives the keys of stored objects to delete: the schema's name, and `_objects`.
    pub fn objects_queue(&self) -> &str {
        &self.names.objects_queue
    }

    /// How long a week stays after its end: `max_expiry_seconds`, rounded up to whole days.
    pub fn retention(&self) -> Period {
        self.retention
    }

    /// Settings that are valid and probably not meant. Show them at start-up.
    pub fn warnings(&self) -> Vec<Problem> {
        let refuses_every_retry = self.config.retires() && Period::days(1) == Ok(self.retention);
        let warning = || {
            Problem::new(
                "with a retention of one day, every retry of a batch is refused",
                "raise max_expiry_seconds above 86400 to allow retries",
            )
        };
        refuses_every_retry.then(warning).into_iter().collect()
    }

    /// The archive and the templates, as SQL spells them.
    pub(crate) fn partitioned_tables(&self) -> (String, String) {
        let built_in = |name| self.names.table(name).to_string();
        match &self.config.own_tables {
            Some(own) => (own.archive.clone(), own.templates.clone()),
            None => (built_in("batch_requests_archive"), built_in("request_templates")),
        }
    }

    pub(crate) fn template_file_column(&self) -> Ident {
        Ident::new(self.config.own_tables.as_ref().map_or("file_id", |own| &own.template_file_column))
    }
}
