//! Markdown tables.

/// A table under a title. All columns but the first are aligned to the right.
pub fn table<const N: usize>(
    title: &str,
    head: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rows = [head.map(String::from)].into_iter().chain(rows);
    format!("{title}\n\n{}", lay_out(rows.map(Vec::from).collect()))
}

/// A figure with so many decimals, or a dash for none.
pub fn figure(value: Option<f64>, decimals: usize) -> String {
    value.map_or("-".into(), |value| format!("{value:.decimals$}"))
}

pub fn percent(value: Option<f64>) -> String {
    value.map_or("-".into(), |value| format!("{value:.2} %"))
}

/// Whether a target is met, or a dash if what it compares was not measured.
pub fn verdict(met: Option<bool>) -> String {
    met.map_or("-", |met| if met { "met" } else { "MISSED" }).into()
}

fn lay_out(mut rows: Vec<Vec<String>>) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<_> = (0..rows[0].len()).filter_map(width).collect();
    let rule = |(column, width): (usize, &usize)| {
        "-".repeat(width - 1) + if column == 0 { "-" } else { ":" }
    };
    rows.insert(1, widths.iter().enumerate().map(rule).collect());
    let mut text = String::new();
    for row in rows {
        for (column, (cell, &width)) in row.iter().zip(&widths).enumerate() {
            text += &if column == 0 {
                format!("| {cell:width$} ")
            } else {
                format!("| {cell:>width$} ")
            };
        }
        text += "|\n";
    }
    text
}
