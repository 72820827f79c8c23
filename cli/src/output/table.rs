//! Aligned columns.

use comfy_table::{CellAlignment, Table, presets};

/// An indented table with no borders, so that `grep` finds whole rows. Amounts align to the right.
pub fn render<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    for (column, title) in table.column_iter_mut().zip(header) {
        column.set_padding((2, 0));
        if ["size", "backlog", "rows"].contains(&title) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt() + "\n"
}
