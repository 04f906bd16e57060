//! The runtime's tables of operators, against libtorch's own list.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::sync::LazyLock;

use xtask::command::{checkout, sources};

use crate::support::{python, run};

/// The operators for which it has been decided which tables they belong in, if any.
const CLASSIFIED: &str = include_str!("../../../rewriter/src/flag_checks/recorded.txt");
const UNRECORDED: &str = include_str!("../../../rewriter/src/flag_checks/unrecorded.txt");

type Tags = BTreeMap<String, Vec<String>>;

/// Each operator that can reach a tape, with its tags, and the other operators.
static LISTED: LazyLock<(Tags, Vec<String>)> = LazyLock::new(|| {
    let (_, [listed, errors]) = run(&mut python("list_operators.py"));
    serde_json::from_str(&listed).expect(&errors)
});

static OPERATORS: LazyLock<&Tags> = LazyLock::new(|| &LISTED.0);

/// Each table's names. They are private to the runtime, so its source is read.
static TABLES: LazyLock<BTreeMap<String, BTreeSet<String>>> = LazyLock::new(|| {
    let files = sources(&["runtime/src/op/tables.rs"]).unwrap();
    assert_eq!(files.len(), 1, "expected one file of tables: {files:?}");
    let source = fs::read_to_string(checkout().join(&files[0])).unwrap();
    let table = |definition: &str| {
        let (title, rest) = definition.split_once(':').unwrap();
        let (list, _) = rest.split_once("];").unwrap();
        let names = list.split('"').skip(1).step_by(2).map(str::to_owned);
        (title.to_owned(), names.collect())
    };
    source.split(" const ").skip(1).map(table).collect()
});

/// The operators that are `wanted`, and in none of these tables.
fn outside(tables: &[&str], wanted: impl Fn(&str, &[String]) -> bool) -> Vec<&'static str> {
    let is_listed = |name: &str| tables.iter().any(|table| TABLES[*table].contains(name));
    let operators = OPERATORS.iter();
    let missing = operators.filter(|(name, tags)| wanted(name, tags) && !is_listed(name));
    missing.map(|(name, _)| name.as_str()).collect()
}

#[test]
fn each_pytorch_operator_has_been_classified() {
    let classified: BTreeSet<_> = CLASSIFIED.split_whitespace().collect();
    let listed: BTreeSet<_> = OPERATORS.keys().map(String::as_str).collect();
    let new: Vec<_> = listed.difference(&classified).collect();
    assert!(
        new.is_empty(),
        "add each of these to the tables that it belongs in, and to recorded.txt: {new:?}"
    );
    let gone: Vec<_> = classified.difference(&listed).collect();
    assert!(gone.is_empty(), "libtorch no longer has {gone:?}");
}

#[test]
fn the_rewriter_knows_each_pytorch_operator_that_no_tape_sees() {
    assert_eq!(Vec::from_iter(UNRECORDED.split_whitespace()), LISTED.1);
}

#[test]
fn each_name_in_a_table_is_a_pytorch_operator() {
    let names = TABLES.values().flatten();
    let others: Vec<_> = names
        .filter(|name| !OPERATORS.contains_key(*name))
        .collect();
    // These name arguments. An operator that only an older release has belongs here too.
    assert_eq!(others, ["running_mean", "running_var"]);
}

#[test]
fn what_pytorch_tags_as_sized_by_data_or_unrepeatable_is_not_replayed() {
    let tables = ["DATA_SIZED", "RACY", "RACY_OFF_CPU"];
    let tagged = |tag| outside(&tables, |_, tags| tags.iter().any(|one| one == tag));
    // Lengths on the host size the first, a boolean index the second, and a rank the third.
    assert_eq!(
        tagged("dynamic_output_shape"),
        ["_ctc_loss", "index", "linalg_lstsq"]
    );
    assert_eq!(tagged("nondeterministic_bitwise"), [""; 0]);
}

#[test]
fn the_presets_of_keep_know_each_dense_product_and_attention_of_pytorch() {
    let is_dense_product = |name: &str, _: &[String]| {
        let is_sparse = ["sparse", "spmm", "sspaddmm"]
            .iter()
            .any(|part| name.contains(part));
        name.trim_end_matches("_v2").ends_with("mm") && !is_sparse
    };
    // These take batches, which are activations and not weights.
    assert_eq!(
        outside(&["MATMULS"], is_dense_product),
        ["_foreach_mm", "addbmm", "baddbmm", "bmm"]
    );

    let is_attention = |name: &str, _: &[String]| {
        let is_kernel = name.starts_with("_scaled_dot_product") || name.ends_with("_forward");
        name.contains("attention") && is_kernel && !name.ends_with("_backward")
    };
    assert_eq!(
        outside(&["COSTLY"], is_attention),
        ["_scaled_dot_product_attention_math_for_mps"]
    );
}
