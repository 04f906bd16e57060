//! Adds lines to a manifest and takes them out again. Every other byte stays.
//!
//! An added line ends in a mark, which is how `--undo` tells it from the user's own.

use std::ops::Range;

use anyhow::{Result, bail};
use toml_edit::{Array, Document, InlineTable, Item, Key, Table, Value};

pub(super) const MARK: &str = "added by checkpoint-rewrite";

/// `text` with `key = value` in the table that has the name `path`.
pub(super) fn insert(text: &str, path: &[&str], key: &str, value: &Value) -> Result<String> {
    let document = Document::parse(text)?;
    let entry = |below: &[&str]| format!("{} = {value}", dotted(&[below, &[key]].concat()));
    // The last table on the way that has a header, and how far along the way it is.
    let (mut host, mut depth) = (document.as_table(), 0);
    let mut table = host;
    for (index, name) in path.iter().enumerate() {
        match table.get(name) {
            None => break,
            Some(Item::Table(inner)) => table = inner,
            Some(Item::Value(Value::InlineTable(inner))) => {
                return Ok(into_braces(text, inner, &path[index + 1..], entry));
            }
            Some(_) => bail!("`{}` is not a table", dotted(&path[..=index])),
        }
        if has_header(table) {
            (host, depth) = (table, index + 1);
        }
    }
    if depth == path.len() || table.is_dotted() {
        let line = format!("{} # {MARK}", entry(&path[depth..]));
        let first_key = path.get(depth).unwrap_or(&key);
        return Ok(with_lines(text, place_in(text, host, first_key), &[&line]));
    }
    let header = format!("[{}] # {MARK}", dotted(path));
    let line = format!("{} # {MARK}", entry(&[]));
    let place = place_for_table(text, document.as_table());
    Ok(with_lines(text, place, &["", &header, &line]))
}

/// `text` with `item` at the end of a feature's list.
pub(super) fn push(text: &str, feature: &str, item: &str) -> Result<String> {
    let document = Document::parse(text)?;
    let list = (document.get("features")).and_then(|all| all.get(feature)?.as_array());
    let Some(last) = list.and_then(|list| list.iter().last()?.span()) else {
        bail!("the feature `{feature}` is not a list");
    };
    let item = Value::from(item);
    Ok(match own_line(text, &last) {
        Some(line) => {
            let indent = &text[line.start..last.start];
            with_lines(text, line.end, &[&format!("{indent}{item},")])
        }
        None => format!("{}, {item}{}", &text[..last.end], &text[last.end..]),
    })
}

/// `text` without `item` in any feature's list.
pub(super) fn pull(text: &str, item: &str) -> Result<String> {
    let document = Document::parse(text)?;
    let features = document.get("features").and_then(Item::as_table_like);
    let lists = features.into_iter().flat_map(|all| all.iter());
    let ranges = lists.filter_map(|(_, list)| range_of_item(text, list.as_array()?, item));
    Ok(without(text, ranges.collect()))
}

/// `text` without the marked entries that are `chosen` by their full name and their value, and
/// without a marked header that had only those.
pub(super) fn remove(text: &str, chosen: impl Fn(&[&str], &Value) -> bool) -> Result<String> {
    let document = Document::parse(text)?;
    let marked = |span: Range<usize>| {
        let lines = line_start(text, span.start)..line_end(text, span.end);
        let is_marked = text[span.end..lines.end].trim_end().ends_with(MARK);
        is_marked.then_some(lines)
    };
    let mut ranges = Vec::new();
    for (path, table) in sections(document.as_table(), Vec::new()) {
        let entries = table.get_values();
        let removed = entries.iter().filter_map(|(keys, value)| {
            let name = path.iter().copied().chain(keys.iter().map(|key| key.get()));
            marked(value.span()?).filter(|_| chosen(&Vec::from_iter(name), value))
        });
        let removed: Vec<_> = removed.collect();
        if removed.len() == entries.len()
            && let Some(header) = table.span().and_then(marked)
        {
            let above = line_start(text, header.start.saturating_sub(1));
            let is_blank = text[above..header.start].trim().is_empty();
            ranges.push(if is_blank { above..header.end } else { header });
        }
        ranges.extend(removed);
    }
    Ok(without(text, ranges))
}

/// Inserts lines that end as the one before them does.
pub(super) fn with_lines(text: &str, place: usize, lines: &[&str]) -> String {
    let (before, after) = text.split_at(place);
    let is_crlf = (before.rsplit_once('\n')).is_some_and(|(line, _)| line.ends_with('\r'));
    let newline = if is_crlf { "\r\n" } else { "\n" };
    let lines = lines.join(newline);
    match before.ends_with('\n') {
        true => format!("{before}{lines}{newline}{after}"),
        false => format!("{before}{newline}{lines}{after}"),
    }
}

/// Takes `ranges` out. A text that had no last line end gets none.
pub(super) fn without(text: &str, mut ranges: Vec<Range<usize>>) -> String {
    ranges.sort_by_key(|range| range.start);
    let mut rest = text.to_owned();
    for range in ranges.into_iter().rev() {
        rest.replace_range(range, "");
    }
    if !text.ends_with('\n') && rest.ends_with('\n') {
        rest.truncate(rest.len() - if rest.ends_with("\r\n") { 2 } else { 1 });
    }
    rest
}

/// No comment can stand between braces, so this entry has no mark.
fn into_braces(
    text: &str,
    table: &InlineTable,
    path: &[&str],
    entry: impl Fn(&[&str]) -> String,
) -> String {
    let inner = (path.first()).and_then(|name| table.get(name)?.as_inline_table());
    if let Some(inner) = inner.filter(|inner| !inner.is_dotted()) {
        return into_braces(text, inner, &path[1..], entry);
    }
    let (before, after) = text.split_at(table.span().map_or(0, |span| span.start + 1));
    let separator = if table.is_empty() { " " } else { "," };
    format!("{before} {}{separator}{after}", entry(path))
}

/// In order if the keys are, and else last; but never after a line that has no end.
fn place_in(text: &str, table: &Table, key: &str) -> usize {
    let mut entries = table.get_values();
    entries.sort_by_key(|(_, value)| value.span().map(|span| span.start));
    if entries.is_sorted_by_key(|(keys, _)| keys[0].get()) {
        entries.retain(|(keys, _)| keys[0].get() <= key);
    }
    let spans = entries.iter().filter_map(|(_, value)| value.span());
    let spans = table.span().into_iter().chain(spans);
    let mut places = spans.map(|span| line_end(text, span.end));
    let whole_line = places.rfind(|place| text[..*place].ends_with('\n'));
    whole_line.unwrap_or(text.len())
}

/// At the end; or before the last table, if the last line has no end.
fn place_for_table(text: &str, root: &Table) -> usize {
    let end = |(_, table): (_, &Table)| {
        let values = table.get_values().into_iter();
        let spans = values.filter_map(|(_, value)| value.span());
        let end = spans.chain(table.span()).map(|span| span.end).max();
        end.filter(|end| *end > 0)
    };
    let mut ends: Vec<_> = (sections(root, Vec::new()).into_iter().filter_map(end)).collect();
    ends.sort();
    match ends[..] {
        [.., before_last, _] if !text.ends_with('\n') => line_end(text, before_last),
        _ => text.len(),
    }
}

/// The root and each table that has a header, with its name.
fn sections<'d>(table: &'d Table, path: Vec<&'d str>) -> Vec<(Vec<&'d str>, &'d Table)> {
    let mut found = Vec::new();
    for (key, item) in table {
        let repeated = item.as_array_of_tables().into_iter().flatten();
        for inner in repeated.chain(item.as_table()) {
            found.extend(sections(inner, [&path[..], &[key]].concat()));
        }
    }
    if path.is_empty() || has_header(table) {
        found.push((path, table));
    }
    found
}

fn has_header(table: &Table) -> bool {
    !table.is_implicit() && !table.is_dotted()
}

/// The item with the comma that belongs to it.
fn range_of_item(text: &str, list: &Array, item: &str) -> Option<Range<usize>> {
    let index = list.iter().position(|value| value.as_str() == Some(item))?;
    let span_at = |index| list.get(index)?.span();
    let span = span_at(index)?;
    let previous = index.checked_sub(1).and_then(span_at);
    Some(
        match (own_line(text, &span), previous, span_at(index + 1)) {
            (Some(line), ..) => line,
            (_, Some(previous), _) => previous.end..span.end,
            (_, _, Some(next)) => span.start..next.start,
            _ => span.start..list.span()?.end - 1,
        },
    )
}

/// The line of a list's item, if it has only that, its comma, and perhaps a comment.
fn own_line(text: &str, item: &Range<usize>) -> Option<Range<usize>> {
    let line = line_start(text, item.start)..line_end(text, item.end);
    let rest = text[item.end..line.end].trim().strip_prefix(',')?.trim();
    let is_first = text[line.start..item.start].trim().is_empty();
    (is_first && (rest.is_empty() || rest.starts_with('#'))).then_some(line)
}

fn line_start(text: &str, offset: usize) -> usize {
    text[..offset].rfind('\n').map_or(0, |end| end + 1)
}

fn line_end(text: &str, offset: usize) -> usize {
    (text[offset..].find('\n')).map_or(text.len(), |end| offset + end + 1)
}

fn dotted(path: &[&str]) -> String {
    let keys = path.iter().map(|name| Key::new(*name).to_string());
    keys.collect::<Vec<_>>().join(".")
}
