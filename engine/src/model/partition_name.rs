//! What new partitions are called.

use std::fmt;
use std::str::FromStr;

use super::{Interval, Problem};

/// Of two that start alike, the longer comes first.
const FIELDS: [&str; 12] = ["IYYY", "YYYY", "YY", "IW", "Q", "MM", "MI", "DDD", "DD", "HH24", "HH", "SS"];
/// Leaves room for the table's name, and for a number if the name is taken.
const MAX_FIXED_BYTES: usize = 55;
const REMEDY: &str =
    "write it like \"{table}_p{YYYYMMDD}\", with YYYY, YY, IYYY, IW, Q, MM, DD, DDD, HH24, MI or SS in braces";

/// A pattern such as `{table}_p{YYYYMMDD}`. The fields are those of `to_char`, of the partition's start.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PartitionName {
    pattern: String,
    parts: Vec<Part>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Part {
    Text(String),
    Table,
    /// By its place in `FIELDS`.
    Field(usize),
}

impl PartitionName {
    /// With this, `to_char` prints what [`render`](Self::render) takes.
    pub(crate) const FIELDS_FORMAT: &str = "IYYY YYYY YY IW Q MM MI DDD DD HH24 HH24 SS";

    pub(crate) fn usual(interval: Interval) -> Self {
        let time = [(86_400, ""), (3_600, "_HH24")].into_iter().find(|(unit, _)| interval.is_multiple_of(*unit));
        format!("{{table}}_p{{YYYYMMDD{}}}", time.map_or("_HH24MI", |it| it.1)).parse().expect("it is a pattern")
    }

    /// What comes before the table's name, and if that is a part, what comes after it.
    pub(crate) fn render(&self, fields: &str) -> (String, Option<String>) {
        let fields: Vec<_> = fields.split(' ').collect();
        let mut sides = self.parts.split(|part| *part == Part::Table).map(|side| {
            let text = |part: &'_ Part| match part {
                Part::Text(text) => text.clone(),
                Part::Field(field) => fields.get(*field).copied().unwrap_or_default().to_owned(),
                Part::Table => String::new(),
            };
            side.iter().map(text).collect()
        });
        (sides.next().unwrap_or_default(), sides.next())
    }

    /// Whether partitions of this width all get different names.
    pub(crate) fn tells_apart(&self, interval: Interval) -> bool {
        let has =
            |names: &[&str]| self.parts.iter().any(|it| matches!(it, Part::Field(at) if names.contains(&FIELDS[*at])));
        let day = has(&["DDD"]) || has(&["MM"]) && has(&["DD"]);
        let hour = day && has(&["HH24", "HH"]);
        let finest = [
            (hour && has(&["MI"]), "1 minute"),
            (hour, "1 hour"),
            (day, "1 day"),
            (has(&["IW"]), "1 week"),
            (has(&["MM"]), "1 month"),
            (has(&["Q"]), "1 quarter"),
            (true, "1 year"),
        ];
        let fits = |unit: &str| {
            unit.parse::<Interval>().is_ok_and(|it| it.period().approximate() <= interval.period().approximate())
        };
        has(&["IYYY", "YYYY", "YY"]) && finest.into_iter().any(|(shown, unit)| shown && fits(unit))
    }
}

impl FromStr for PartitionName {
    type Err = Problem;

    fn from_str(pattern: &str) -> Result<Self, Problem> {
        let wrong = |what: &str| Problem::new(format!("{pattern:?} {what}"), REMEDY);
        let (mut parts, mut rest) = (Vec::new(), pattern);
        while let Some((text, after)) = rest.split_once('{') {
            let (mut inside, after) = after.split_once('}').ok_or_else(|| wrong("has an unmatched brace"))?;
            parts.push(Part::Text(text.to_owned()));
            if inside == "table" {
                parts.push(Part::Table);
                inside = "";
            }
            while !inside.is_empty() {
                let field = FIELDS
                    .iter()
                    .position(|it| inside.get(..it.len()).is_some_and(|start| start.eq_ignore_ascii_case(it)));
                let (part, length) = match field {
                    Some(field) => (Part::Field(field), FIELDS[field].len()),
                    None if inside.starts_with(['_', '-', '.']) => (Part::Text(inside[..1].to_owned()), 1),
                    None => return Err(wrong(&format!("has no field {inside:?}"))),
                };
                parts.push(part);
                inside = &inside[length..];
            }
            rest = after;
        }
        parts.push(Part::Text(rest.to_owned()));

        let name = Self { pattern: pattern.to_owned(), parts };
        let (before, after) = name.render("2000 2000 00 00 0 00 00 000 00 00 00 00");
        match before + &after.unwrap_or_default() {
            fixed if fixed.contains(['}', '\0']) => Err(wrong("has an unmatched brace or a NUL")),
            fixed if fixed.len() > MAX_FIXED_BYTES => Err(wrong("is longer than 55 bytes without the table's name")),
            _ if name.parts.iter().filter(|part| **part == Part::Table).count() > 1 => {
                Err(wrong("names the table twice"))
            }
            _ => Ok(name),
        }
    }
}

impl fmt::Display for PartitionName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.pattern)
    }
}
