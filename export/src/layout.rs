//! Where an export lies in a store: `FAMILY/DATABASE-ID/FROM_BEFORE_ID/`.

use pgretire::{Bounds, ExportSource, Moment};

use crate::file::sha256;

/// Well within what any file system allows.
const LONGEST_NAME: usize = 100;

pub(crate) fn key(source: &ExportSource) -> String {
    let (Bounds { lower, upper }, database) = (source.bucket.bounds, database(&source.database, &source.database_id));
    format!("{}/{database}/{}_{}_{}", folder_name(&source.family), instant(lower), instant(upper), source.id)
}

pub(crate) fn database(name: &str, id: &str) -> String {
    folder_name(&format!("{name}-{id}"))
}

/// The name itself if no shell, glob or file system reads anything into it. Otherwise a hash keeps it apart.
pub(crate) fn folder_name(name: &str) -> String {
    let is_plain = |(at, c): (usize, char)| c.is_ascii_alphanumeric() || c == '_' || (at > 0 && matches!(c, '.' | '-'));
    let plain: String =
        name.chars().enumerate().map(|it| if is_plain(it) { it.1 } else { '_' }).take(LONGEST_NAME).collect();
    if plain == name { plain } else { format!("{plain}-{}", &sha256(name.as_bytes())[..8]) }
}

/// Whether the export in a folder of this name may have rows in the range. Its manifest tells for certain.
pub(crate) fn may_overlap(folder: &str, range: Bounds) -> bool {
    match folder.split('_').collect::<Vec<_>>()[..] {
        [from, before, _] => from <= instant(range.upper).as_str() && instant(range.lower).as_str() <= before,
        _ => true,
    }
}

/// Rounded down to the second, and sorting as time does.
fn instant(moment: Moment) -> String {
    let Some(at) = moment.finite().filter(|at| at.year() > 0) else {
        return if moment == Moment::Never { "99999999T999999Z" } else { "00000000T000000Z" }.to_owned();
    };
    format!(
        "{:04}{:02}{:02}T{:02}{:02}{:02}Z",
        at.year(),
        u8::from(at.month()),
        at.day(),
        at.hour(),
        at.minute(),
        at.second()
    )
}
