//! Comparing what a command printed with what a page shows.

use time::{Date, Duration, Month};

const SIZES: [&str; 6] = ["B", "KiB", "MiB", "bytes", "kB", "MB"];
/// Days are not among these: the pages' dates are exact.
const DURATIONS: [&str; 8] = ["ms", "s", "second", "seconds", "minute", "minutes", "hour", "hours"];

/// A line of three dots stands for any number of lines.
pub fn matches(shown: &[String], printed: &str) -> bool {
    fn rest_matches(shown: &[String], printed: &[String]) -> bool {
        match shown {
            [] => printed.is_empty(),
            [dots, rest @ ..] if dots == "..." => (0..=printed.len()).any(|n| rest_matches(rest, &printed[n..])),
            [line, rest @ ..] => printed.first() == Some(line) && rest_matches(rest, &printed[1..]),
        }
    }
    let shown: Vec<_> = shown.iter().map(|line| masked(line)).collect();
    rest_matches(&shown, &printed.lines().map(masked).collect::<Vec<_>>())
}

/// Without what differs from run to run: the time of day, sizes, short durations, ports, process ids,
/// random ids, and so the widths of columns.
fn masked(line: &str) -> String {
    let mut line = line.to_owned();
    for time in ["T##:##:##.######Z", " ##:##:##", " ##:##"] {
        line = replace(&line, time, |_| Some(String::new()));
    }
    for id in ["shop-%%%%%%%%", "%%%%%%%%%%%%"] {
        line = replace(&line, id, |_| Some("ID".to_owned()));
    }
    let mut words: Vec<String> = Vec::new();
    for word in line.split_whitespace() {
        let bare = word.trim_end_matches([',', '.', ';', ':', ')']);
        let (previous, tail) = (words.last().map_or("", String::as_str), &word[bare.len()..]);
        let after_number = previous.trim_start_matches('(').parse::<f64>().is_ok();
        match bare.rsplit_once("127.0.0.1:") {
            Some((start, _port)) => words.push(format!("{start}ADDRESS{tail}")),
            None if previous == "pid" => words.push(format!("PID{tail}")),
            None if after_number && SIZES.contains(&bare) => *words.last_mut().unwrap() = format!("SIZE{tail}"),
            None if after_number && DURATIONS.contains(&bare) => *words.last_mut().unwrap() = format!("TIME{tail}"),
            None => words.push(word.to_owned()),
        }
    }
    words.join(" ")
}

/// Moves every date, also those in the names of partitions and of exports.
pub fn shift_dates(text: &str, by: Duration) -> String {
    let shifted = |digits: &str| {
        let (year, month, day) = (digits[..4].parse().ok()?, digits[4..6].parse::<u8>().ok()?, digits[6..].parse());
        let date = Date::from_calendar_date(year, Month::try_from(month).ok()?, day.ok()?).ok()?;
        Some((date + by).to_string())
    };
    let text = replace(text, "20##-##-##", |date| shifted(&date.replace('-', "")));
    replace(&text, "20######", |date| Some(shifted(date)?.replace('-', "")))
}

/// Replaces each text of this shape that is no part of a longer number. In a shape, `#` is a digit
/// and `%` a hexadecimal one.
fn replace(text: &str, shape: &str, with: impl Fn(&str) -> Option<String>) -> String {
    let fits = |(wanted, found): (u8, u8)| match wanted {
        b'#' => found.is_ascii_digit(),
        b'%' => found.is_ascii_hexdigit(),
        _ => found == wanted,
    };
    let digit = |letter: char| letter.is_ascii_digit();
    let (mut done, mut rest) = (String::new(), text);
    while let Some(letter) = rest.chars().next() {
        let continues = digit(letter) && done.ends_with(digit);
        let found = rest.split_at_checked(shape.len()).filter(|(start, after)| {
            shape.bytes().zip(start.bytes()).all(fits) && !continues && !after.starts_with(digit)
        });
        if let Some((new, after)) = found.and_then(|(start, after)| Some((with(start)?, after))) {
            done += &new;
            rest = after;
        } else {
            done.push(letter);
            rest = &rest[letter.len_utf8()..];
        }
    }
    done
}

#[test]
fn dates_move_wherever_they_stand() {
    assert_eq!(
        shift_dates("t_p20261231 2027-01-07T00:00:00Z 20261231T000000Z 120261231 20270199", Duration::days(60)),
        "t_p20270301 2027-03-08T00:00:00Z 20270301T000000Z 120261231 20270199"
    );
}
