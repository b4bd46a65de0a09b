//! Aligned columns of text.

use unicode_width::UnicodeWidthStr;

use super::units::printable;

pub struct Table {
    gap: &'static str,
    left_aligned: Vec<bool>,
    rows: Vec<Vec<String>>,
}

impl Table {
    /// Headings are parted by spaces. One that starts with `<` is aligned left.
    pub fn new(headings: &str) -> Self {
        let headings = headings.split(' ');
        Self {
            gap: "  ",
            left_aligned: headings.clone().map(|heading| heading.starts_with('<')).collect(),
            rows: vec![
                headings.map(|heading| heading.trim_start_matches('<').to_owned()).collect(),
            ],
        }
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

    /// The headings and the rows; nothing if there are no rows.
    pub fn lines(&self) -> Vec<String> {
        if self.rows.len() == 1 {
            return Vec::new();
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
        self.rows.iter().map(line).collect()
    }
}
