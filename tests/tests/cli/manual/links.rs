//! The manual's links lead somewhere.

use std::fs;

use super::page::{Page, repository};

/// The anchor that a heading gets on GitHub.
fn anchor(heading: &str) -> String {
    let kept = heading.trim().chars().filter(|letter| letter.is_alphanumeric() || " -_".contains(*letter));
    kept.collect::<String>().to_lowercase().replace(' ', "-")
}

/// A link whose text is a name in Rust must lead to the file that defines it.
fn leads_somewhere(page: &Page, text: &str, target: &str) -> bool {
    let (file, section) = target.split_once('#').unwrap_or((target, ""));
    let here = repository().join(&page.path);
    let path = if file.is_empty() { here } else { here.with_file_name(file) };
    let contents = fs::read_to_string(&path).unwrap_or_default();
    let name = text.strip_prefix('`').and_then(|text| text.strip_suffix('`')).filter(|name| !name.contains('.'));
    if let Some(name) = name.filter(|_| file.ends_with(".rs")).and_then(|name| name.rsplit("::").next()) {
        return ["(", "<"].iter().any(|next| contents.contains(&format!("fn {name}{next}")));
    }
    let mut headings = contents.lines().filter(|line| line.starts_with('#')).map(|line| line.trim_start_matches('#'));
    path.exists() && (section.is_empty() || headings.any(|heading| anchor(heading) == section))
}

#[test]
fn every_link_leads_to_a_file_a_heading_or_a_function() {
    let (mut links, mut broken) = (0, Vec::new());
    for page in Page::all() {
        for (at, _) in page.text.match_indices("](") {
            let text = page.text[..at].rsplit('[').next().unwrap();
            let target = page.text[at + 2..].split(')').next().unwrap();
            links += 1;
            if !target.contains("://") && !leads_somewhere(&page, text, target) {
                broken.push(format!("{}: [{text}]({target})", page.path));
            }
        }
    }
    assert!(links > 0 && broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_readme_lists_every_page() {
    let readme = Page::read("README.md").text;
    for page in Page::all().iter().filter(|page| page.path.starts_with("docs/")) {
        assert!(readme.contains(&format!("]({})", page.path)), "{}", page.path);
    }
}
