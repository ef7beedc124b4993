//! What commands print.

use std::io::{ErrorKind, Write, stdout};

use serde::Serialize;

/// Whether what a command checked conforms.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Conclusion {
    Conforms,
    DoesNotConform,
}

impl Conclusion {
    pub fn of(conforms: bool) -> Self {
        if conforms { Self::Conforms } else { Self::DoesNotConform }
    }
}

#[derive(clap::Args)]
pub struct Output {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Output {
    pub fn print<T: Serialize>(&self, report: &T, as_text: impl FnOnce(&T) -> String) -> anyhow::Result<()> {
        let text = if self.json { serde_json::to_string_pretty(report)? } else { as_text(report) };
        write(format!("{}\n", text.trim_end()).as_bytes())
    }
}

/// A reader such as `head` may leave early.
pub fn write(bytes: &[u8]) -> anyhow::Result<()> {
    match stdout().write_all(bytes).and_then(|()| stdout().flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Aligned columns under their headings, or nothing if there are no rows. An empty cell shows as `-`.
pub fn table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let cell = |text: String| if text.is_empty() { "-".into() } else { printable(&text) };
    let rows: Vec<_> = [headings.map(String::from)].into_iter().chain(rows).map(|row| row.map(cell)).collect();
    let widths: [_; N] = std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells: String = row.iter().zip(widths).map(|(text, width)| format!("  {text:width$}")).collect();
        format!("{}\n", cells.trim_end())
    };
    if rows.len() > 1 { rows.iter().map(line).collect::<String>() + "\n" } else { String::new() }
}

/// Users' text, with whatever a terminal would act on spelled out.
pub fn printable(text: &str) -> String {
    let is_plain = |letter: char| matches!(letter, '"' | '\'' | '\\');
    text.chars()
        .map(|letter| if is_plain(letter) { letter.into() } else { letter.escape_debug().to_string() })
        .collect()
}

pub fn count(number: u64, one: &str, several: &str) -> String {
    format!("{} {}", indicatif::HumanCount(number), if number == 1 { one } else { several })
}

pub fn time(ms: i64) -> String {
    /// The formatter ends with the year 9999.
    const MS_MAX: i64 = 253_402_300_799_000;
    let since = std::time::Duration::from_millis(ms.clamp(0, MS_MAX) as u64);
    humantime::format_rfc3339_seconds(std::time::UNIX_EPOCH + since).to_string()
}
