//! The Rust examples in the manual, as documentation tests.

macro_rules! pages {
    ($($name:ident: $page:literal,)*) => {
        $(
            #[cfg(doctest)]
            #[doc = include_str!(concat!("../", $page))]
            mod $name {}
        )*

        #[cfg(test)]
        const PAGES: &[&str] = &[$($page),*];
    };
}

pages! {
    readme: "README.md",
    budget: "docs/budget.md",
    cuda: "docs/cuda.md",
    guide: "docs/guide.md",
    loss: "docs/loss.md",
    offload: "docs/offload.md",
    options: "docs/options.md",
    peak: "docs/peak.md",
    promise: "docs/promise.md",
    ranks: "docs/ranks.md",
    reentrant: "docs/reentrant.md",
    report: "docs/report.md",
    sites: "docs/sites.md",
    tiles: "docs/tiles.md",
}

#[test]
fn every_rust_example_is_compiled() {
    use xtask::command::{checkout, sources};

    // Its example is a `#[test]`, which rustdoc drops. The syntax crate's tests run the same text.
    const TESTED_ELSEWHERE: &str = "docs/snapshot-testing.md";

    for page in sources(&["*.md"]).unwrap() {
        let text = std::fs::read_to_string(checkout().join(&page)).unwrap();
        let examples: Vec<_> = text
            .lines()
            .filter(|line| line.contains("```rust"))
            .collect();
        let ignored = examples.iter().any(|fence| fence.contains("ignore"));
        assert!(!ignored, "{page} has an example that rustdoc ignores");
        let untested = match page.as_str() {
            TESTED_ELSEWHERE => examples.len() > 1,
            page => !examples.is_empty() && !PAGES.contains(&page),
        };
        assert!(!untested, "add {page} to the pages in {}", file!());
    }
}
