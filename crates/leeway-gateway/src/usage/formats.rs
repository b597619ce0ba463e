//! Spending as a table, as JSON and as CSV. Clients choose the names in it, so they stay text.

use std::borrow::Cow;
use std::fmt::Write;

use tower::BoxError;
use tower_leeway::Money;
use tower_leeway::sqlite::UsageRow;

use crate::table;

/// The name of each amount in JSON and CSV, and its heading in the table.
const AMOUNTS: [(&str, &str); 7] = [
    ("calls", "calls"),
    ("input_tokens", "input"),
    ("cached_input_tokens", "cached"),
    ("output_tokens", "output"),
    ("estimated_tokens", "est. tokens"),
    ("cost", "cost"),
    ("estimated_cost", "est. cost"),
];

/// From this amount on they are money.
const FIRST_COST: usize = 5;

fn amounts(row: &UsageRow) -> [u64; AMOUNTS.len()] {
    [
        row.calls,
        row.input_tokens,
        row.cached_input_tokens,
        row.output_tokens,
        row.estimated_tokens,
        row.money.as_nanos(),
        row.estimated_money.as_nanos(),
    ]
}

fn written(
    amounts: [u64; AMOUNTS.len()],
    money: fn(u64) -> String,
) -> impl Iterator<Item = String> {
    let write = move |(at, amount): (usize, u64)| match at < FIRST_COST {
        true => amount.to_string(),
        false => money(amount),
    };
    amounts.into_iter().enumerate().map(write)
}

fn exact(nanos: u64) -> String {
    Money::from_nanos(nanos).to_string()
}

pub(super) fn table(headings: &[&str], rows: &[UsageRow]) -> String {
    let heading = headings
        .iter()
        .chain(AMOUNTS.iter().map(|(_, heading)| heading));
    let mut lines = vec![Vec::from_iter(heading.map(|heading| heading.to_string()))];
    let mut total = [0_u64; AMOUNTS.len()];
    for row in rows {
        let names = row
            .names
            .iter()
            .map(|name| table::name(if name.is_empty() { "-" } else { name }));
        lines.push(names.chain(written(amounts(row), table::cost)).collect());
        for (sum, amount) in total.iter_mut().zip(amounts(row)) {
            *sum = sum.saturating_add(amount);
        }
    }
    let label = (0..headings.len()).map(|at| if at == 0 { "total" } else { "" }.to_owned());
    lines.push(label.chain(written(total, table::cost)).collect());
    table::render(&lines, headings.len(), "")
}

/// A list with one object on each line. Costs are exact decimals, which a float could not print.
pub(super) fn json(headings: &[&str], rows: &[UsageRow]) -> String {
    let mut text = String::from("[");
    for (index, row) in rows.iter().enumerate() {
        text += if index == 0 { "\n{" } else { ",\n{" };
        let names = row
            .names
            .iter()
            .map(|name| serde_json::json!(name).to_string());
        let keys = headings.iter().chain(AMOUNTS.iter().map(|(key, _)| key));
        for (at, (key, value)) in keys
            .zip(names.chain(written(amounts(row), exact)))
            .enumerate()
        {
            let _ = write!(text, "{}\"{key}\":{value}", if at == 0 { "" } else { "," });
        }
        text.push('}');
    }
    text + "\n]\n"
}

pub(super) fn csv(headings: &[&str], rows: &[UsageRow]) -> Result<String, BoxError> {
    let mut writer = (csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric))
        .from_writer(Vec::new());
    writer.write_record(headings.iter().chain(AMOUNTS.iter().map(|(key, _)| key)))?;
    for row in rows {
        for (heading, name) in headings.iter().zip(&row.names) {
            let cell = if *heading == "day" {
                name.clone()
            } else {
                as_text(name)
            };
            writer.write_field(cell)?;
        }
        writer.write_record(written(amounts(row), exact))?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// A spreadsheet that splits at semicolons or tabs ignores the quotes within a line, so a cell may
/// begin after any of those, or after a line break.
pub(super) fn as_text(name: &str) -> String {
    name.split_inclusive([';', '\t', '\r', '\n'])
        .map(cell_as_text)
        .collect()
}

/// Puts an apostrophe before what a spreadsheet would take for a formula, a number or a date.
fn cell_as_text(name: &str) -> Cow<'_, str> {
    const MONTHS: [&str; 12] = [
        "january",
        "february",
        "march",
        "april",
        "may",
        "june",
        "july",
        "august",
        "september",
        "october",
        "november",
        "december",
    ];
    let word_end = name.find(|letter: char| !letter.is_alphabetic());
    let (word, rest) = name.split_at(word_end.unwrap_or(name.len()));
    let word = word.to_lowercase();
    let is_date = word.len() >= 3
        && MONTHS.iter().any(|month| month.starts_with(&word))
        && !rest.is_empty()
        && !rest.contains(char::is_alphabetic);
    let is_truth = rest.is_empty() && matches!(&*word, "true" | "false");
    match !name.is_empty() && (word.is_empty() || is_date || is_truth) {
        true => format!("'{name}").into(),
        false => name.into(),
    }
}
