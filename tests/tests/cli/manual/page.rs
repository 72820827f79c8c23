//! A page of the manual, read as the steps that it tells its reader to take.

use std::fs;
use std::path::{Path, PathBuf};

/// Pages are read at run time, so that a writer need not build again.
pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

pub struct Page {
    /// From the root of the repository.
    pub path: String,
    pub text: String,
}

/// A fenced block of code.
struct Block<'a> {
    /// The number of its first line.
    line: usize,
    language: &'a str,
    /// The text of the HTML comment just above it.
    mark: Option<&'a str>,
    lines: Vec<&'a str>,
}

pub struct Step {
    pub line: usize,
    pub action: Action,
}

pub enum Action {
    /// Save this as `pgretire.toml`, or add it if its first line says so.
    Configure(String),
    Sql(String),
    /// Commands whose output the page does not show.
    Script(String),
    Command(Typed),
}

/// A command after a prompt, and what the page says of its result.
pub struct Typed {
    pub command: String,
    pub output: Vec<String>,
    pub code: i32,
    /// The page ends it with `^C`.
    pub interrupted: bool,
}

impl Page {
    pub fn read(path: &str) -> Self {
        let text = fs::read_to_string(repository().join(path)).unwrap_or_else(|error| panic!("{path}: {error}"));
        Self { path: path.to_owned(), text }
    }

    pub fn all() -> Vec<Self> {
        let docs = fs::read_dir(repository().join("docs")).unwrap();
        let docs = docs.map(|entry| format!("docs/{}", entry.unwrap().file_name().display()));
        let paths = ["README.md", "CHANGELOG.md", "tests/README.md"].map(str::to_owned).into_iter().chain(docs);
        paths.filter(|path| path.ends_with(".md")).map(|path| Self::read(&path)).collect()
    }

    /// The one block that contains this text.
    pub fn block_with(&self, text: &str) -> String {
        let blocks = self.blocks().into_iter().map(|block| block.lines.join("\n"));
        let [block] = blocks.filter(|block| block.contains(text)).collect::<Vec<_>>().try_into().expect(text);
        block
    }

    fn blocks(&self) -> Vec<Block<'_>> {
        let (mut lines, mut blocks, mut above) = (self.text.lines().zip(1..), Vec::new(), "");
        while let Some((line, number)) = lines.next() {
            if let Some(language) = line.trim_start().strip_prefix("```") {
                let indent = line.len() - line.trim_start().len();
                let body = lines.by_ref().map(|(line, _)| line.get(indent..).unwrap_or_default());
                blocks.push(Block {
                    line: number + 1,
                    language,
                    mark: above.trim().strip_prefix("<!-- ").and_then(|rest| rest.strip_suffix(" -->")),
                    lines: body.take_while(|line| *line != "```").collect(),
                });
            }
            above = line;
        }
        blocks
    }

    /// Panics on a block that nothing runs, unless its mark says why.
    pub fn steps(&self) -> Vec<Step> {
        let mut steps = Vec::new();
        for block in self.blocks() {
            let (place, text) = (format!("{}:{}", self.path, block.line), block.lines.join("\n") + "\n");
            let whole = |action| Step { line: block.line, action };
            match (block.mark, block.language) {
                (Some(mark), _) => assert!(self.is_excused_by(mark), "{place}: the mark {mark:?} is not true"),
                (None, "text") => {}
                (None, "toml") => steps.push(whole(Action::Configure(text))),
                (None, "sql") => steps.push(whole(Action::Sql(text))),
                (None, "sh") => steps.push(whole(Action::Script(text))),
                (None, "console") => steps.extend(block.commands(&place)),
                (None, language) => panic!("{place}: nothing runs {language:?}; mark it with <!-- not run: WHY -->"),
            }
        }
        steps
    }

    /// A mark gives a reason, or names a test that reads this page.
    fn is_excused_by(&self, mark: &str) -> bool {
        match mark.strip_prefix("run by ") {
            Some(test) => fs::read_to_string(repository().join(test)).is_ok_and(|code| code.contains(&self.path)),
            None => mark.starts_with("not run: "),
        }
    }
}

impl Block<'_> {
    fn commands(&self, place: &str) -> Vec<Step> {
        let mut commands: Vec<(usize, Typed)> = Vec::new();
        let mut lines = self.lines.iter().zip(self.line..);
        while let Some((&line, number)) = lines.next() {
            match (line.strip_prefix("$ "), commands.last_mut()) {
                (Some("echo $?"), Some((_, last))) => {
                    last.code = lines.next().and_then(|(code, _)| code.parse().ok()).expect(place);
                }
                (Some(command), _) => {
                    let command = command.to_owned();
                    commands.push((number, Typed { command, output: Vec::new(), code: 0, interrupted: false }));
                }
                (None, Some((_, last))) if line == "^C" => last.interrupted = true,
                (None, Some((_, last))) => last.output.push(line.to_owned()),
                (None, None) => panic!("{place}: output without a command"),
            }
        }
        commands.into_iter().map(|(line, typed)| Step { line, action: Action::Command(typed) }).collect()
    }
}
