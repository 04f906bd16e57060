//! Small jobs on text: plurals, and the line endings and byte order mark that rustfmt would lose.

const BYTE_ORDER_MARK: &str = "\u{feff}";

/// Lets `change` work on `text` without its byte order mark and CRLFs, and puts them back.
pub(crate) fn as_unix_text<E>(
    text: &str,
    change: impl FnOnce(&str) -> Result<String, E>,
) -> Result<String, E> {
    let body = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text);
    let mark = &text[..text.len() - body.len()];
    let is_mostly_crlf = 2 * body.matches("\r\n").count() > body.matches('\n').count();
    let newline = if is_mostly_crlf { "\r\n" } else { "\n" };
    let changed = change(&body.replace("\r\n", "\n"))?.replace("\r\n", "\n");
    Ok(mark.to_owned() + &changed.replace('\n', newline))
}

/// `1 site`, `2 sites`.
pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
