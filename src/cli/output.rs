//! Tables, JSON and notes. Users' text reaches a terminal only through [`harmless`].

use std::borrow::Cow;
use std::io::{self, Write};

use serde::Serialize;

/// A longer cell does not widen its column, so one long name cannot stretch every row.
const WIDEST_COLUMN: usize = 60;

/// Rows under a header, in aligned columns.
pub(super) struct Table {
    rows: Vec<Vec<String>>,
}

impl Table {
    pub(super) fn new(header: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut table = Self { rows: Vec::new() };
        table.row(header);
        table
    }

    pub(super) fn row(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        self.rows.push(cells.into_iter().map(|cell| harmless(cell.as_ref()).into()).collect());
    }

    pub(super) fn has_rows(&self) -> bool {
        self.rows.len() > 1
    }

    /// Leaves out each column that is empty in every row.
    pub(super) fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let column = |at: usize| self.rows.iter().filter_map(move |row| row.get(at));
        let filled = |&at: &usize| column(at).skip(1).any(|cell| !cell.is_empty());
        let width = |at| {
            let widths = column(at).map(|cell| cell.chars().count());
            (at, widths.filter(|&width| width <= WIDEST_COLUMN).max().unwrap_or(0))
        };
        let widths: Vec<_> = (0..self.rows[0].len()).filter(filled).map(width).collect();
        for row in self.rows.iter().filter(|_| !widths.is_empty()) {
            let padded = |&(at, width): &(usize, usize)| {
                format!("{:width$}  ", row.get(at).map_or("", String::as_str))
            };
            writeln!(out, "{}", widths.iter().map(padded).collect::<String>().trim_end())?;
        }
        Ok(())
    }
}

/// Writes one JSON document and a line end.
pub(super) fn json(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut *out, value)?;
    writeln!(out)
}

/// Writes one line to stderr. If that is closed there is nobody to tell.
pub(super) fn note(line: impl AsRef<str>) {
    let _ = writeln!(io::stderr(), "{}", harmless(line.as_ref()));
}

/// The text with every character that could steer a terminal written as an escape.
pub(super) fn harmless(text: &str) -> Cow<'_, str> {
    if !text.contains(steers) {
        return text.into();
    }
    let shown = |c: char| if steers(c) { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(shown).collect()
}

/// Control characters, and those that change the direction of writing.
pub(super) fn steers(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}
