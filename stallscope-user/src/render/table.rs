//! Columns of text and the lines under them, which a terminal and a page lay out alike.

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
        Self {
            gap: "  ",
            notes: Vec::new(),
            left_aligned: headings.clone().map(|heading| heading.starts_with('<')).collect(),
            rows: vec![
                headings.map(|heading| heading.trim_start_matches('<').to_owned()).collect(),
            ],
        }
    }

    /// Lines alone.
    pub fn prose(lines: impl IntoIterator<Item = String>) -> Self {
        Self::new("").with_notes(lines)
    }

    pub fn with_notes(mut self, lines: impl IntoIterator<Item = String>) -> Self {
        self.notes.extend(lines.into_iter().map(|line| printable(&line)));
        self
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

    pub fn add(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().map(|cell| printable(&cell)).collect());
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
