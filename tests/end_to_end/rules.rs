//! The examples whose policy comes from a file or from flags.

use std::fs;

use tempfile::TempDir;

use crate::comparison::Comparison;
use crate::support::{BUILT, fail, succeed};

fn compare(example: &str, arguments: &[&str]) -> Comparison {
    Comparison::of(succeed(BUILT.program(example).unwrap().args(arguments)))
}

fn replayed<'a>(comparison: &'a Comparison, field: &str) -> Vec<&'a str> {
    let start = format!("Block::forward_t.{field} replayed: ");
    let counts = comparison.after(&start).split(", ");
    counts.filter_map(|it| it.split(' ').nth(1)).collect()
}

#[test]
fn the_mixture_of_experts_follows_the_rules_in_its_file() {
    let shipped = compare("mixture_of_experts", &[]);
    assert!(replayed(&shipped, "attention").contains(&"addmm"));
    assert!(!replayed(&shipped, "mixture").contains(&"addmm"));
    assert!(replayed(&shipped, "mixture").contains(&"gelu"));
    assert!(shipped.peak("checkpointed") < 0.6 * shipped.peak("plain"));

    let folder = TempDir::new().unwrap();
    let rules = folder.path().join("rules.toml");
    fs::write(&rules, "[[rules]]\nname = 'attention'\nkeep = 'matmul'").unwrap();
    let reversed = compare("mixture_of_experts", &[rules.to_str().unwrap()]);
    assert!(!replayed(&reversed, "attention").contains(&"addmm"));
    assert!(replayed(&reversed, "mixture").contains(&"addmm"));

    fs::write(&rules, "kep = 'matmul'").unwrap();
    let refusal = fail(BUILT.program("mixture_of_experts").unwrap().arg(&rules));
    assert!(refusal.contains("`kep`"));
}

#[test]
fn lora_trains_its_adapters_behind_a_frozen_input() {
    let lora = compare("lora", &[]);
    let (first, last) = lora.losses("checkpointed");
    assert!(last < first);
    assert!(lora.peak("checkpointed") < 0.3 * lora.peak("plain"));
}

#[test]
fn with_lora_swapped_attention_is_offloaded_and_not_replayed() {
    let lora = compare("lora", &["--swap-attention", "--offload=disk"]);
    let attention = "Block::forward_t.self_attention";
    assert_eq!(lora.report(attention, "replayed"), "0");
    assert_ne!(lora.report(attention, "offloaded"), "0 B");
    assert_ne!(
        lora.report("Transformer::forward_t.blocks", "replayed"),
        "0"
    );
    assert!(lora.peak("checkpointed") < 0.6 * lora.peak("plain"));
}
