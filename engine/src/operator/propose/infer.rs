//! What a table's partitions show of its key, zone, interval and naming.

use std::time::Duration;

use crate::catalog::{Partition, THIS_ERA, Table};
use crate::db::Session;
use crate::model::{
    Error, FamilySpec, Interval, Key, KeyKind, Moment, PartitionName, ProposedSettings, Result, TableName,
};

/// How many of the newest partitions show what the table does today.
const NEWEST: usize = 12;
/// A number whose newest bound reads as older than this is more likely a serial number.
const STALE: Duration = Duration::from_secs(3 * 365 * 86_400);
/// Every day ends last here, so a key that is read in this zone goes no sooner than in any other.
const LATEST_ZONE: &str = "Etc/GMT+12";

pub(super) struct Survey<'a> {
    pub session: &'a Session,
    now: Moment,
    /// The database's own zone, UTC, and those that other tables turned out to have.
    zones: Vec<String>,
    /// Whether the key of the table at hand was found to hold a time.
    pub holds_time: bool,
}

impl<'a> Survey<'a> {
    pub async fn new(session: &'a Session) -> Result<Self> {
        let row = session.row("SELECT now(), reset_val FROM pg_settings WHERE name = 'TimeZone'", &[]).await?;
        let zone = match row.get(1) {
            "Etc/UTC" | "GMT" => "UTC",
            zone if FamilySpec::existing("any", "any").time_zone(zone).check().is_ok() => zone,
            _ => LATEST_ZONE,
        };
        Ok(Self { session, now: row.get(0), zones: vec![zone.to_owned(), "UTC".to_owned()], holds_time: false })
    }

    /// For a table that pg_partman does not manage.
    pub async fn infer(&mut self, table: &TableName, serial: bool, nested: bool) -> Result<ProposedSettings> {
        let mut settings = ProposedSettings { key: self.key(table, serial).await?, ..ProposedSettings::default() };
        let all = self.find_zone(table, &mut settings).await?;
        let bounded: Vec<_> =
            all.iter().filter(|it| it.bounds.lower.finite().and(it.bounds.upper.finite()).is_some()).collect();
        let newest = &bounded[bounded.len().saturating_sub(NEWEST)..];
        let (mut interval, mut pattern) = self.layout(table, newest).await?;
        // Hours begin at the same instants in many zones, so only the names can tell.
        if pattern.is_none() && interval.is_some_and(|it| !it.is_multiple_of(86_400)) {
            self.enter("UTC").await?;
            if let in_utc @ (_, Some(_)) = self.layout(table, newest).await? {
                ((interval, pattern), settings.time_zone) = (in_utc, "UTC".to_owned());
            }
        }

        let why_not = match newest.last() {
            None => "it has no partitions to go by",
            _ if nested => "its partitions are themselves partitioned by range",
            _ if interval.is_none() => "its partitions have no one width",
            _ if pattern.is_none() => "the names of its partitions follow no pattern of their dates",
            Some(last) if self.is_made_on_demand(last) => {
                "it has no partition ahead, so the application seems to make them"
            }
            Some(_) => {
                (settings.interval, settings.partition_name) = (interval, pattern);
                settings.notes.push("If the application creates its own partitions, set create = false.".to_owned());
                ""
            }
        };
        if !why_not.is_empty() {
            settings.notes.push(format!("pgretire creates no partitions here: {why_not}."));
        }
        settings.notes.push("Nothing says how long its rows are needed. Set the retention now: after a run, lowering it takes `pgretire shorten`.".to_owned());
        Ok(settings)
    }

    /// The width that most of the partitions have in the session's zone, and the pattern of the last few names.
    async fn layout(
        &self,
        table: &TableName,
        newest: &[&Partition],
    ) -> Result<(Option<Interval>, Option<PartitionName>)> {
        let (lowers, uppers): (Vec<_>, Vec<_>) = newest.iter().map(|it| (it.bounds.lower, it.bounds.upper)).unzip();
        let rows =
            self.session.rows(sql!("partition_widths"), &[&lowers, &uppers, &PartitionName::FIELDS_FORMAT]).await?;
        let widths: Vec<Option<Interval>> = rows.iter().map(|row| row.get::<_, &str>("width").parse().ok()).collect();
        let is_usual = |width: &&Option<_>| 2 * widths.iter().filter(|other| other == width).count() > widths.len();
        let interval = widths.iter().find(is_usual).copied().flatten();
        let named = newest.iter().zip(&rows).rev().take(3).map(|(it, row)| (it.name.name.as_str(), row.get("fields")));
        Ok((interval, interval.and_then(|interval| naming(table.name.as_str(), &named.collect::<Vec<_>>(), interval))))
    }

    /// The newest partition is the current one, or the one before.
    fn is_made_on_demand(&self, Partition { bounds, .. }: &Partition) -> bool {
        bounds.lower <= self.now && self.now < bounds.upper + bounds.upper.since(bounds.lower)
    }

    /// The first reading of the key that puts all of its bounds in this era, on whole minutes.
    async fn key(&self, table: &TableName, serial: bool) -> Result<Option<Key>> {
        let spec = FamilySpec::existing("any", table.spelled());
        match Table::describe(self.session, &spec).await {
            Err(Error::Config(error)) if error.key == "key" => {}
            described => return described.map(|_| None),
        }
        self.enter("UTC").await?;
        for key in Key::ALL.into_iter().filter(|_| !serial) {
            let ranges = match self.partitions(&spec.clone().key(key)).await {
                Err(Error::Config(_) | Error::Refused(_)) => continue,
                found => found?.1,
            };
            let bounds = ranges.iter().flat_map(|it| [it.bounds.lower, it.bounds.upper]).filter_map(Moment::finite);
            let bounds: Vec<_> = bounds.filter(|at| at.unix_timestamp() != 0).collect();
            let is_recent = bounds.last().is_some_and(|&last| self.now < Moment::from(last) + STALE);
            if is_recent
                && bounds.iter().all(|&at| THIS_ERA.contains(&at.into()) && at.second() == 0 && at.nanosecond() == 0)
            {
                return Ok(Some(key));
            }
        }
        Err(if serial {
            serial_key()
        } else {
            Error::refused(
                "its key is a serial number, or holds time in a way that its bounds do not show",
                "if it grows with time, write its `key` yourself",
            )
        })
    }

    /// Sets the zone and leaves the session in it. Returns the partitions as they read there.
    pub async fn find_zone(&mut self, table: &TableName, settings: &mut ProposedSettings) -> Result<Vec<Partition>> {
        let spec = FamilySpec {
            key: settings.key,
            key_expressions: settings.key_expressions.clone(),
            ..FamilySpec::existing("any", table.spelled())
        };
        let own_zone = Table::describe(self.session, &spec).await?.key.zone().map(str::to_owned);
        settings.time_zone = own_zone.clone().unwrap_or_else(|| self.zones[0].clone());
        self.enter(&settings.time_zone).await?;
        let (described, ranges) = self.partitions(&spec).await?;
        self.holds_time = true;
        if own_zone.is_some() {
            return Ok(ranges);
        }
        if described.key.kind == KeyKind::WallClock || settings.key == Some(Key::Yyyymmdd) {
            settings.notes.push(
                "Its key has no zone. This is the database's: change it if the application writes in another."
                    .to_owned(),
            );
            return Ok(ranges);
        }
        // Enough to span a change of the clocks.
        let ends: Vec<_> =
            ranges.iter().rev().map(|it| it.bounds.upper).filter(|at| THIS_ERA.contains(at)).take(400).collect();
        if ends.windows(2).take(NEWEST).any(|pair| pair[0].since(pair[1]).as_secs() < 23 * 3_600) {
            // Some hour is midnight in any zone.
            return Ok(ranges);
        }
        let mut best = self.session.row(sql!("zone_find"), &[&ends, &self.zones, &false]).await?;
        if 10 * best.get::<_, i64>("midnights") < 9 * ends.len() as i64 {
            best = self.session.row(sql!("zone_find"), &[&ends, &self.zones, &true]).await?;
        }
        settings.time_zone = best.get("name");
        if !self.zones.contains(&settings.time_zone) {
            self.zones.push(settings.time_zone.clone());
        }
        if self.is_guessed(&settings.time_zone) {
            settings
                .notes
                .push("Its bounds are at midnight in this zone, and in others like it. Put in yours.".to_owned());
        }
        self.enter(&settings.time_zone).await?;
        Ok(ranges)
    }

    pub fn is_guessed(&self, zone: &String) -> bool {
        !self.zones[..2].contains(zone)
    }

    async fn partitions(&self, spec: &FamilySpec) -> Result<(Table, Vec<Partition>)> {
        let table = Table::describe(self.session, spec).await?;
        let ranges = table.partitions(self.session).await?.ranges;
        Ok((table, ranges))
    }

    async fn enter(&self, zone: &str) -> Result<()> {
        self.session.rows("SELECT set_config('TimeZone', $1, false)", &[&zone]).await.map(drop)
    }
}

pub(super) fn serial_key() -> Error {
    Error::refused("its key is a serial number, which holds no time", "leave it to whatever manages it now")
}

/// The pattern that gives each of these names from the fields of its start.
fn naming(table: &str, named: &[(&str, &str)], interval: Interval) -> Option<PartitionName> {
    let ((name, fields), mut dates) = (named.first()?, Vec::new());
    for time in ["{HH24MISS}", "{HH24_MI_SS}", "{HH24MI}", "{HH24_MI}", "{HH24}"] {
        for day in ["{YYYYMMDD}", "{YYYY_MM_DD}", "{YYYY-MM-DD}"] {
            dates.extend(["", "_", "t", "T", "-"].map(|between| format!("{day}{between}{time}")));
        }
    }
    dates.extend(
        [
            "{YYYYMMDD}",
            "{YYYY_MM_DD}",
            "{YYYY-MM-DD}",
            "{YYYY}m{MM}d{DD}",
            "{YYYY}_m{MM}_d{DD}",
            "{YYMMDD}",
            "{YYYYMM}",
            "{YYYY_MM}",
            "{YYYY-MM}",
            "{YYYY}m{MM}",
            "{YYYY}_m{MM}",
            "{IYYY}w{IW}",
            "{IYYY}_w{IW}",
            "{IYYY_IW}",
            "{IYYYIW}",
            "{YYYY}q{Q}",
            "{YYYY}_q{Q}",
            "{YYYY}",
        ]
        .map(str::to_owned),
    );
    dates.into_iter().find_map(|date| {
        let (before, after) = name.rsplit_once(&date.parse::<PartitionName>().ok()?.render(fields).0)?;
        let pattern: PartitionName = format!("{}{date}{after}", before.replacen(table, "{table}", 1)).parse().ok()?;
        let gives = |(name, fields): &(&str, &str)| match pattern.render(fields) {
            (before, Some(after)) => *name == format!("{before}{table}{after}"),
            (whole, None) => *name == whole,
        };
        (pattern.tells_apart(interval) && named.iter().all(gives)).then_some(pattern)
    })
}
