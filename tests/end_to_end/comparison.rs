//! Reads what an example prints when it trains with and without checkpointing.

pub(crate) struct Comparison(String);

impl Comparison {
    /// The output of a run that found the gradients identical.
    pub(crate) fn of(output: String) -> Self {
        assert!(output.contains("Gradients are identical"));
        Self(output)
    }

    /// The rest of the first line that begins with `start`.
    pub(crate) fn after(&self, start: &str) -> &str {
        let rest = self.0.lines().find_map(|line| line.strip_prefix(start));
        rest.unwrap_or_else(|| panic!("no line begins with `{start}`"))
    }

    pub(crate) fn peak(&self, run: &str) -> f64 {
        self.numbers(run)[0]
    }

    /// The first and the last.
    pub(crate) fn losses(&self, run: &str) -> (f64, f64) {
        (self.numbers(run)[2], self.numbers(run)[3])
    }

    /// One cell of the report's table.
    pub(crate) fn report<'a>(&'a self, site: &str, column: &str) -> &'a str {
        let cells = |start: &str| {
            let cells = self.after(&format!("{start} ")).split("  ").map(str::trim);
            cells.filter(|cell| !cell.is_empty())
        };
        let mut headed = cells("site").zip(cells(site));
        headed.find(|(heading, _)| *heading == column).unwrap().1
    }

    fn numbers(&self, run: &str) -> Vec<f64> {
        let words = self.after(&format!("{run} ")).split_whitespace();
        words.filter_map(|word| word.parse().ok()).collect()
    }
}
