//! Tables for a terminal.

use console::{Alignment, measure_text_width, pad_str, truncate_str};

const MAX_NAME_CELLS: usize = 48;

/// Lays out rows of equal length. The first `names` columns go to the left, and the rest to the right.
pub(crate) fn render(rows: &[impl AsRef<[String]>], names: usize, indent: &str) -> String {
    let columns = rows.first().map_or(0, |row| row.as_ref().len());
    let width = |at: usize| {
        rows.iter()
            .map(|row| measure_text_width(&row.as_ref()[at]))
            .max()
    };
    let widths: Vec<_> = (0..columns).filter_map(width).collect();
    let mut text = String::new();
    for row in rows {
        for (at, (cell, &width)) in row.as_ref().iter().zip(&widths).enumerate() {
            let side = if at < names {
                Alignment::Left
            } else {
                Alignment::Right
            };
            text += if at == 0 { indent } else { "  " };
            text += &pad_str(cell, width, side, None);
        }
        text.push('\n');
    }
    text
}

/// Callers choose the names of models, and must not get to steer the terminal with them.
pub(crate) fn name(text: &str) -> String {
    let text = text.replace(char::is_control, "\u{fffd}");
    truncate_str(&text, MAX_NAME_CELLS, "…").into_owned()
}

/// A cost to four decimals, rounded up so that it never shows as none.
pub(crate) fn cost(nanos: u64) -> String {
    let units = nanos.div_ceil(100_000);
    format!("{}.{:04}", units / 10_000, units % 10_000)
}
