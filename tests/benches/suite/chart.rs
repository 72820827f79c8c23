//! The headline figures as bars on one logarithmic scale.

use std::fmt::Write;
use std::time::Duration;

use crate::measure::ms;

const LEFT: f64 = 170.0;
const PER_DECADE: f64 = 100.0;
const LINE: f64 = 22.0;
/// The axis starts at one millisecond.
const DECADES: [&str; 5] = ["1 ms", "10 ms", "100 ms", "1 s", "10 s"];

pub struct Panel {
    pub title: &'static str,
    pub bars: Vec<(&'static str, Duration)>,
}

pub fn draw(panels: &[Panel]) -> String {
    let (mut body, mut y) = (String::new(), 0.0);
    for Panel { title, bars } in panels {
        y += 1.4 * LINE;
        writeln!(body, r#"<text x="10" y="{y:.0}" font-weight="bold">{title}</text>"#).unwrap();
        for &(label, time) in bars {
            y += LINE;
            let width = ((time.as_secs_f64() * 1e3).log10() * PER_DECADE).max(2.0);
            let colour = if label.starts_with("pgretire") { "#1b6ca8" } else { "#9aa5b1" };
            writeln!(body, r#"<text x="{:.0}" y="{y:.0}" text-anchor="end">{label}</text>"#, LEFT - 8.0).unwrap();
            writeln!(body, r#"<rect x="{LEFT}" y="{:.0}" width="{width:.0}" height="16" fill="{colour}"/>"#, y - 12.0)
                .unwrap();
            writeln!(body, r#"<text x="{:.0}" y="{y:.0}">{}</text>"#, LEFT + width + 6.0, ms(time)).unwrap();
        }
    }
    y += LINE;
    for (decade, label) in (0..).zip(DECADES) {
        let x = LEFT + f64::from(decade) * PER_DECADE;
        writeln!(
            body,
            r#"<path d="M{x} {y:.0}v-6" stroke="gray"/><text x="{x}" y="{:.0}" text-anchor="middle">{label}</text>"#,
            y + 14.0
        )
        .unwrap();
    }
    let size = format!(r#"width="690" height="{:.0}""#, y + LINE);
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" {size} font-family=\"sans-serif\" font-size=\"13\">\n<rect {size} fill=\"white\"/>\n{body}</svg>\n"
    )
}
