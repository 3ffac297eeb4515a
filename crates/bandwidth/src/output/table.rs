//! Padded columns, with borders or as CSV.

use crate::error::ensure;
use crate::{Grid, Result, Variables};

/// The variables that change only what is printed.
pub(crate) struct Style {
    pub is_csv: bool,
    pub hides_variables: bool,
    pub shows_passes: bool,
    pub percentiles: Vec<usize>,
    has_borders: bool,
}

pub(crate) enum Row {
    Rule,
    Cells(Vec<String>),
}

impl Style {
    pub fn read(from: &mut Variables) -> Result<Self> {
        let percentiles =
            from.list("SHOW_PERCENTILES", "", "Percentiles of each Transfer's time")?;
        ensure!(
            percentiles.iter().all(|&percent| percent <= 100),
            "SHOW_PERCENTILES must be from 0 to 100"
        );
        Ok(Self {
            percentiles,
            shows_passes: from.flag("SHOW_ITERATIONS", false, "Show every pass"),
            has_borders: from.flag("SHOW_BORDERS", true, "Draw the borders of tables"),
            is_csv: from.flag("OUTPUT_TO_CSV", false, "Print CSV"),
            hides_variables: from.flag("HIDE_ENV", false, "Leave out this list"),
        })
    }

    /// What parts the cells of the presets' own formats.
    pub fn separator(&self) -> &'static str {
        if self.is_csv { "," } else { " " }
    }

    /// Cells are aligned right, except those of column `text_column`.
    pub fn table(&self, rows: &[Row], text_column: Option<usize>) -> String {
        let mut widths = Vec::new();
        for row in rows {
            if let Row::Cells(cells) = row {
                widths.resize(widths.len().max(cells.len()), 0);
                widths
                    .iter_mut()
                    .zip(cells)
                    .for_each(|(width, cell)| *width = cell.chars().count().max(*width));
            }
        }
        let draws = self.has_borders && !self.is_csv;
        let line = |(position, row): (usize, &Row)| match row {
            Row::Rule if !draws || position > 0 && matches!(rows[position - 1], Row::Rule) => None,
            Row::Rule => {
                let is_last = rows[position..].iter().all(|row| matches!(row, Row::Rule));
                let joint = if position == 0 {
                    "┬"
                } else if is_last {
                    "┴"
                } else {
                    "┼"
                };
                let dashes: Vec<_> = widths.iter().map(|&width| "-".repeat(width)).collect();
                Some(format!("-{}-", dashes.join(joint)))
            }
            Row::Cells(cells) => {
                let padded = widths.iter().enumerate().map(|(column, &width)| {
                    let cell = cells.get(column).map_or("", String::as_str);
                    if Some(column) == text_column {
                        format!("{cell:<width$}")
                    } else {
                        format!("{cell:>width$}")
                    }
                });
                Some(match self.is_csv {
                    true => padded.map(|cell| csv_cell(&cell) + ",").collect(),
                    false => format!(
                        " {} ",
                        padded.collect::<Vec<_>>().join(if draws { "│" } else { " " })
                    ),
                })
            }
        };
        rows.iter().enumerate().filter_map(line).collect::<Vec<_>>().join("\n")
    }

    pub fn grid(&self, grid: &Grid) -> String {
        let row = |label: &String, cells: Vec<String>| {
            Row::Cells([label].into_iter().chain(&cells).map(|cell| format!(" {cell} ")).collect())
        };
        let mut rows = vec![Row::Rule, row(&grid.corner, grid.columns.clone()), Row::Rule];
        let figures =
            |cells: &Vec<Option<f64>>| cells.iter().map(|&cell| figure(cell, 8, 3)).collect();
        rows.extend(
            grid.rows.iter().zip(&grid.cells).map(|(label, cells)| row(label, figures(cells))),
        );
        rows.push(Row::Rule);
        self.table(&rows, None)
    }
}

pub(crate) fn figure(value: Option<f64>, width: usize, decimals: usize) -> String {
    value.map_or_else(|| format!("{:>width$}", "N/A"), |value| format!("{value:width$.decimals$}"))
}

/// Quotes a cell that would be taken for several, and disarms one that a spreadsheet would take for a formula.
pub(crate) fn csv_cell(text: &str) -> String {
    let is_formula =
        text.trim_start().starts_with(['=', '+', '-', '@']) && text.trim().parse::<f64>().is_err();
    let text = if is_formula { format!("'{text}") } else { text.into() };
    if text.contains([',', '"', '\n']) {
        format!("\"{}\"", text.replace('"', "\"\""))
    } else {
        text
    }
}
