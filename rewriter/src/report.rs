//! Everything that is printed, for people or as JSON.
//!
//! A reader that went away, as `head` does, is no reason to stop half-way through an edit, so
//! failures to print are ignored.

use std::io::Write;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use clap_cargo::style::{ERROR, GOOD, HEADER, NOP, WARN};
use serde_json::{Value, json};
use similar::TextDiff;
use tch_checkpoint_syntax::source::{Candidate, Diagnostic, Finding, Verdict};

use crate::args::{Args, Format};
use crate::candidates::{Suggestion, suggestions};
use crate::change::Change;
use crate::sources::{Rewritten, Source};

pub(crate) struct Reporter {
    format: Format,
    quiet: bool,
}

impl Reporter {
    pub(crate) fn new(args: &Args) -> Self {
        Self {
            format: args.message_format,
            quiet: args.quiet,
        }
    }

    pub(crate) fn is_json(&self) -> bool {
        self.format == Format::Json
    }

    pub(crate) fn status(&self, verb: &str, message: &str) {
        if !self.quiet {
            _ = writeln!(anstream::stderr(), "{HEADER}{verb:>12}{HEADER:#} {message}");
        }
    }

    /// Passes on a line that cargo printed.
    pub(crate) fn relay(&self, line: &str) {
        _ = writeln!(anstream::stderr(), "{line}");
    }

    pub(crate) fn warning(&self, message: &str) {
        self.json(json!({ "reason": "warning", "message": message }));
        _ = writeln!(anstream::stderr(), "{WARN}warning{WARN:#}: {message}");
    }

    pub(crate) fn error(&self, error: &anyhow::Error) {
        let message = format!("{error:#}");
        self.json(json!({ "reason": "error", "message": message }));
        _ = writeln!(anstream::stderr(), "{ERROR}error{ERROR:#}: {message}");
    }

    pub(crate) fn diagnostic(&self, source: &Source, diagnostic: &Diagnostic) {
        let Diagnostic { message, range } = diagnostic;
        let file = source.name.to_string_lossy();
        let (line, column) = diagnostic.position(&source.text);
        self.json(json!({
            "reason": "error", "file": file, "line": line, "column": column, "message": message,
        }));
        let first_line = source.text[range.clone()].lines().next();
        let end = range.start + first_line.map_or(0, str::len);
        let snippet = Snippet::source(&source.text)
            .path(&*file)
            .annotation(AnnotationKind::Primary.span(range.start..end));
        let report = [Level::ERROR.primary_title(message).element(snippet)];
        let report = Renderer::styled().render(&report);
        _ = writeln!(anstream::stderr(), "{report}\n");
    }

    /// Tells of the sites, and in a listing of the candidates too.
    pub(crate) fn findings(&self, rewritten: &[Rewritten<'_>], args: &Args) {
        let shows_all = self.is_json() || args.verbose > 0;
        for (source, outcome) in rewritten {
            for finding in &outcome.findings {
                if shows_all || matches!(finding.verdict, Verdict::Site { .. }) {
                    self.finding(source, finding);
                }
            }
        }
        if args.list {
            for suggestion in suggestions(rewritten, args, shows_all) {
                self.suggestion(&suggestion);
            }
        }
    }

    fn suggestion(&self, suggestion: &Suggestion<'_>) {
        let file = suggestion.source.name.to_string_lossy();
        let Candidate {
            line,
            column,
            function,
            ..
        } = &suggestion.candidate;
        let ((kind, description), advice) = (suggestion.kind(), &suggestion.what_to_do);
        if self.is_json() {
            return self.json(json!({
                "reason": "candidate", "file": file, "line": line, "column": column,
                "function": function, "kind": kind, "command": suggestion.command(),
                "message": format!("{description}: {advice}"),
            }));
        }
        _ = writeln!(
            anstream::stdout(),
            "{file}:{line}:{column}: {WARN}candidate{WARN:#} in {function}: {description}\n    {advice}"
        );
    }

    fn finding(&self, source: &Source, finding: &Finding) {
        let file = source.name.to_string_lossy();
        if self.is_json() {
            return self.json(finding_as_json(&file, finding));
        }
        let (line, column, text) = (finding.line, finding.column, finding_as_text(finding));
        _ = writeln!(anstream::stdout(), "{file}:{line}:{column}: {text}");
    }

    /// Tells of a file that was changed, or would be.
    pub(crate) fn change(&self, change: &Change, is_written: bool) {
        let file = change.name.to_string_lossy();
        self.json(json!({ "reason": "change", "file": file, "written": is_written }));
        self.status(
            if is_written {
                "Changed"
            } else {
                "Would change"
            },
            &file,
        );
    }

    pub(crate) fn diff(&self, change: &Change) {
        let file = change.name.to_string_lossy();
        let relative = file.trim_start_matches('/');
        let lines = TextDiff::from_lines(&change.old, &change.new);
        let diff = lines
            .unified_diff()
            .header(&format!("a/{relative}"), &format!("b/{relative}"))
            .to_string();
        if self.is_json() {
            return self.json(json!({ "reason": "diff", "file": file, "diff": diff }));
        }
        // Stripping colour would strip control characters from the user's text as well.
        if anstream::stdout().current_choice() == anstream::ColorChoice::Never {
            _ = std::io::stdout().write_all(diff.as_bytes());
            return;
        }
        for line in diff.lines() {
            let style = match line.as_bytes().first() {
                Some(b'+') => GOOD,
                Some(b'-') => ERROR,
                _ => NOP,
            };
            _ = writeln!(anstream::stdout(), "{style}{line}{style:#}");
        }
    }

    /// Prints the result for standard input, which is the one thing that must not be lost.
    pub(crate) fn text(&self, text: &str) -> std::io::Result<()> {
        let mut out = std::io::stdout();
        match self.format {
            Format::Human => out.write_all(text.as_bytes())?,
            Format::Json => writeln!(out, "{}", json!({ "reason": "text", "text": text }))?,
        }
        out.flush()
    }

    fn json(&self, object: Value) {
        if self.is_json() {
            _ = writeln!(std::io::stdout(), "{object}");
        }
    }
}

fn finding_as_json(file: &str, finding: &Finding) -> Value {
    let mut object = json!({
        "file": file, "line": finding.line, "column": finding.column, "function": finding.function,
    });
    match &finding.verdict {
        Verdict::Site {
            kind,
            label,
            by_attribute,
        } => {
            object["reason"] = json!("site");
            object["kind"] = json!(kind.to_string());
            object["label"] = json!(label);
            object["by_attribute"] = json!(by_attribute);
        }
        Verdict::PassedOver(why) => {
            object["reason"] = json!("passed-over");
            object["why"] = json!(why.to_string());
        }
    }
    object
}

fn finding_as_text(finding: &Finding) -> String {
    let function = &finding.function;
    match &finding.verdict {
        Verdict::Site {
            kind,
            label,
            by_attribute,
        } => {
            let dot = if label.is_empty() { "" } else { "." };
            let note = if *by_attribute { ", by attribute" } else { "" };
            format!("{GOOD}site{GOOD:#} {function}{dot}{label} ({kind}{note})")
        }
        Verdict::PassedOver(why) => format!("passed over in {function}: {why}"),
    }
}
