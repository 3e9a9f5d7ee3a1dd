//! Aligned columns.

use std::fmt;

use unicode_width::UnicodeWidthStr;

use super::escape;

/// Rows of cells. A column is aligned to the right if each of its cells below the first row is a figure, `-` or empty.
#[derive(Debug, Default)]
pub struct Table {
    rows: Vec<Vec<String>>,
}

impl Table {
    /// A table with this first row.
    pub fn new(heading: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut table = Self::default();
        table.row(heading);
        table
    }

    /// Adds a row.
    pub fn row(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        self.rows.push(cells.into_iter().map(|cell| escape::field(cell.as_ref())).collect());
    }
}

impl fmt::Display for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_figure = |cell: &str| cell.chars().next().is_none_or(|first| first.is_ascii_digit() || first == '-');
        let mut lines = vec![String::new(); self.rows.len()];
        for column in 0..self.rows.iter().map(Vec::len).max().unwrap_or(0) {
            let cells = self.rows.iter().map(|row| row.get(column).map_or("", String::as_str));
            let width = cells.clone().map(UnicodeWidthStr::width).max().unwrap_or(0);
            let right = column > 0 && cells.clone().skip(1).all(is_figure);
            for (line, cell) in lines.iter_mut().zip(cells) {
                let padding = " ".repeat(width - cell.width());
                line.extend(if right { [&padding, cell, "  "] } else { [cell, &padding, "  "] });
            }
        }
        formatter.write_str(&lines.iter().map(|line| line.trim_end()).collect::<Vec<_>>().join("\n"))
    }
}
