//! A report as JSON.

use super::summary::Report;

impl Report {
    /// One line of JSON with the same field names, but `_seconds` for `_time`.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a report has only numbers, texts and maps with names")
    }
}
