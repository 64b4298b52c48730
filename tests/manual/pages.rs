//! The pages of the manual, and their fenced blocks.

use std::fs;
use std::path::{Path, PathBuf};

/// How the README runs the program. The tests run the one that cargo has built for them instead.
const FROM_A_CHECKOUT: &str = "cargo run --release -- ";

pub struct Page {
    /// From the top of the repository.
    pub name: String,
    pub path: PathBuf,
    /// Without the blocks.
    pub prose: String,
    pub blocks: Vec<Block>,
}

pub struct Block {
    pub line: usize,
    pub kind: Kind,
    pub body: String,
}

#[derive(PartialEq)]
pub enum Kind {
    /// `sh`
    Plain,
    /// `sh ci`
    Ci,
    /// `sh skip`
    Skipped,
    /// `text output`: each line is in what the commands above it print.
    Output,
    /// `toml NAME`, say: it is saved for the commands below it.
    File(String),
    Rust,
    Text,
}

impl Kind {
    fn of(fence: &str) -> Option<Self> {
        Some(match fence.split([' ', ',']).collect::<Vec<_>>()[..] {
            ["sh"] => Self::Plain,
            ["sh", "ci"] => Self::Ci,
            ["sh", "skip"] => Self::Skipped,
            ["text", "output"] => Self::Output,
            ["rust"] | ["rust", "no_run"] => Self::Rust,
            ["text" | "toml" | "json" | "xml" | "sql"] => Self::Text,
            [_, name] if name.contains('.') => Self::File(name.into()),
            _ => return None,
        })
    }
}

impl Page {
    /// The README is first.
    pub fn all() -> Vec<Self> {
        let top = Path::new(env!("CARGO_MANIFEST_DIR")).canonicalize().unwrap();
        let docs = fs::read_dir(top.join("docs")).unwrap().map(|entry| entry.unwrap().file_name());
        let docs = docs.map(|name| format!("docs/{}", name.display()));
        let names = ["README.md", "ARCHITECTURE.md"].map(String::from).into_iter().chain(docs);
        names.filter(|name| name.ends_with(".md")).map(|name| Self::read(&top, name)).collect()
    }

    fn read(top: &Path, name: String) -> Self {
        let path = top.join(&name);
        let text = fs::read_to_string(&path).unwrap();
        let (mut lines, mut prose, mut blocks) =
            ((1..).zip(text.lines()), String::new(), Vec::new());
        while let Some((line, text)) = lines.next() {
            let Some(fence) = text.trim().strip_prefix("```") else {
                prose.extend([text, "\n"]);
                continue;
            };
            let kind = Kind::of(fence).unwrap_or_else(|| {
                panic!("{name}:{line}: ARCHITECTURE.md lists the marks of blocks")
            });
            let body = lines.by_ref().map(|(_, text)| text).take_while(|text| text.trim() != "```");
            let body: String = body.flat_map(|text| [text, "\n"]).collect();
            blocks.push(Block { line, kind, body: body.replace(FROM_A_CHECKOUT, "fairweave ") });
        }
        Self { name, path, prose, blocks }
    }

    pub fn has(&self, kind: &Kind) -> bool {
        self.blocks.iter().any(|block| block.kind == *kind)
    }

    /// The file and the heading of each link within the repository.
    pub fn links(&self) -> impl Iterator<Item = (PathBuf, Option<&str>)> {
        let targets = self.prose.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        targets.filter(|target| !target.contains("://")).map(|target| {
            let (file, heading) =
                target.split_once('#').map_or((target, None), |(a, b)| (a, Some(b)));
            (
                if file.is_empty() { self.path.clone() } else { self.path.with_file_name(file) },
                heading,
            )
        })
    }

    pub fn has_heading(&self, anchor: &str) -> bool {
        self.prose.lines().filter(|line| line.starts_with('#')).any(|line| {
            let title = line.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
            title.replace(|c: char| !c.is_alphanumeric() && c != '-', "") == anchor
        })
    }
}
