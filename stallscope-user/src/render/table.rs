//! Columns of text and the lines under them, which a terminal and a page lay out alike.

use std::fmt::Display;

use unicode_width::UnicodeWidthStr;

use super::units::printable;

pub struct Table {
    gap: &'static str,
    pub left_aligned: Vec<bool>,
    /// The headings first.
    pub rows: Vec<Vec<String>>,
    pub notes: Vec<String>,
}

impl Table {
    /// Headings are parted by spaces. One that starts with `<` is aligned left.
    pub fn new(headings: &str) -> Self {
        let headings = headings.split(' ');
        let left_aligned = headings.clone().map(|heading| heading.starts_with('<')).collect();
        let names = headings.map(|heading| heading.trim_start_matches('<').to_owned()).collect();
        Self { gap: "  ", left_aligned, rows: vec![names], notes: Vec::new() }
    }

    /// Lines alone.
    pub fn prose(lines: impl IntoIterator<Item = String>) -> Self {
        Self::new("").with_notes(lines)
    }

    pub fn with_notes(mut self, lines: impl IntoIterator<Item = String>) -> Self {
        self.notes.extend(lines.into_iter().map(|line| printable(&line)));
        self
    }

    /// Notes how many rows were left out, if any.
    pub fn with_rest(self, count: usize, what: &str) -> Self {
        self.with_notes(
            (count != 0).then(|| format!("and {count} {what}; --format json lists them")),
        )
    }

    pub fn has_rows(&self) -> bool {
        self.rows.len() > 1
    }

    pub fn is_empty(&self) -> bool {
        !self.has_rows() && self.notes.is_empty()
    }

    pub fn without_first_column(mut self) -> Self {
        self.left_aligned.remove(0);
        self.rows.iter_mut().for_each(|row| drop(row.remove(0)));
        self
    }

    pub fn tight(self) -> Self {
        Self { gap: " ", ..self }
    }

    /// Starts a row.
    pub fn add(&mut self, cells: &[&dyn Display]) -> &mut Self {
        self.rows.push(Vec::new());
        self.and(cells)
    }

    /// Continues the last row.
    pub fn and(&mut self, cells: impl IntoIterator<Item = impl Display>) -> &mut Self {
        let row = self.rows.last_mut().expect("the headings are a row");
        row.extend(cells.into_iter().map(|cell| printable(&cell.to_string())));
        self
    }

    /// There are no headings without rows.
    pub fn lines(&self) -> Vec<String> {
        if !self.has_rows() {
            return self.notes.clone();
        }
        let width = |column: usize| {
            self.rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.width()).max()
        };
        let widths: Vec<usize> = (0..self.left_aligned.len()).filter_map(width).collect();
        let line = |row: &Vec<String>| {
            let cells =
                row.iter().zip(&widths).zip(&self.left_aligned).map(|((cell, width), left)| {
                    let padding = " ".repeat(width - cell.width());
                    if *left { format!("{cell}{padding}") } else { format!("{padding}{cell}") }
                });
            cells.collect::<Vec<_>>().join(self.gap).trim_end().to_owned()
        };
        self.rows.iter().map(line).chain(self.notes.iter().cloned()).collect()
    }
}
