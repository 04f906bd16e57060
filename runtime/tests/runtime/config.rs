//! Rules, files, flags and the environment.

use std::process::Command;

use clap::Parser;
use tch_checkpoint::{CheckpointArgs, Config, Keep, Policy, Rule, last_step};

use crate::stack::{Block, Stack};
use crate::support::*;

fn by_parts() -> Stack {
    Stack {
        block: Block::forward_by_parts,
        ..Stack::small()
    }
}

/// How many matmuls the attention and the MLP of each layer replayed.
fn matmuls(run: &Run) -> [usize; 2] {
    ["Block::forward.self_attention", "Block::forward.mlp"].map(|name| {
        let site = run
            .report
            .sites
            .iter()
            .find(|site| site.name == name)
            .unwrap();
        site.replayed_by_name.get("mm").map_or(0, |count| count / 6)
    })
}

#[test]
fn rules_match_by_name_and_type_in_order() {
    let keep = |keep| Policy::new().keep(keep);
    let base = || Config::default().rule(Rule::for_type("Ml?", keep(Keep::Matmul)));
    assert_eq!(matmuls(&by_parts().configured(&base())), [1, 0]);
    let later = base()
        .rule(Rule::for_name("Block::*", keep(Keep::Matmul)))
        .rule(Rule::for_name("mlp", keep(Keep::None)));
    assert_eq!(matmuls(&by_parts().configured(&later)), [0, 2]);
    let narrowed =
        Config::default().rule(Rule::for_name("*", keep(Keep::Matmul)).and_type("Attention"));
    assert_eq!(matmuls(&by_parts().configured(&narrowed)), [0, 2]);
}

#[test]
fn a_file_takes_numbers_as_text_and_any_editor() {
    let text = "\u{feff}every = \"1\"\r\n\r\n[[rules]]\r\ntype = \"Mlp\"\r\nkeep = [\"mm\"]";
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    assert_eq!(
        matmuls(&by_parts().configured(&Config::from_file(&file).unwrap())),
        [1, 0]
    );
    for text in ["every = 2", "every = '2'"] {
        assert_eq!(
            Stack::small()
                .configured(&Config::from_toml(text).unwrap())
                .report
                .sites[0]
                .regions,
            3
        );
    }
}

#[test]
fn mistakes_in_a_file_are_refused_by_key() {
    for (text, expected) in [
        ("evry = 2", "did you mean `every`?"),
        ("every = 0", "`every` cannot be `0`"),
        ("every = 2.5", "`every` cannot be `2.5`"),
        ("keep = 'matmull'", "did you mean `matmul`?"),
        (
            "budget = '1GiB'\nfirst = 2",
            "`budget` conflicts with `first`",
        ),
        (
            "budget = '25%'\n[[rules]]\nname = 'mlp'\nevery = 2",
            "the rule for name `mlp`: `budget` conflicts with `every`",
        ),
        ("preserve_rng_state = false", "only buys wrong gradients"),
        ("impl = 'reentrant'", "fixed at compile time"),
        ("[[rule]]\nname = 'mlp'", "did you mean `rules`?"),
        ("[rules]\nname = 'mlp'", "`[[rules]]`"),
        (
            "[[rules]]\nkeep = 'all'",
            "rule 1: it needs a `name` or a `type`",
        ),
        (
            "[[rules]]\ntyp = 'Mlp'",
            "rule 1: unknown key `typ`; did you mean `type`?",
        ),
        (
            "[[rules]]\nname = 'mlp'\nkeep = ['mn']",
            "the rule for name `mlp`: `keep` names `mn`",
        ),
        ("every = ", "line 1"),
        ("# Größe\r\nevery = 2\r\nevery = 3", "line 3 is not TOML"),
        ("keep = all", "keep = all"),
        (&format!("keep = {}", "[".repeat(100_000)), "line 1"),
    ] {
        let error = Config::from_toml(text).unwrap_err().to_string();
        assert!(error.contains(expected), "{text}: {error}");
    }
    assert!(
        Config::from_file("missing.toml")
            .unwrap_err()
            .to_string()
            .starts_with("missing.toml: cannot be read")
    );
}

#[test]
fn an_unmatched_rule_is_reported_after_the_first_step() {
    let _alone = alone();
    let config = Config::default().rule(Rule::for_type("MoeLayer", Policy::new().keep(Keep::All)));
    let [first, second] = [(); 2].map(|()| {
        config.scope(|| Stack::small().step()).unwrap();
        last_step().warnings
    });
    let expected = "the rule for type `MoeLayer` matched no site in the first step; the sites are \
                    `Stack::forward.blocks` (type `Block`); to add one, run `cargo checkpoint-rewrite --loops --types MoeLayer` \
                    with the flags of your last run";
    assert_eq!(
        (&first[..], &second[..]),
        (&[expected.to_owned()][..], &[][..])
    );
}

fn from_flags(flags: &str) -> Result<Config, String> {
    #[derive(Parser)]
    struct Trainer {
        #[command(flatten)]
        checkpoint: CheckpointArgs,
    }
    let trainer = Trainer::try_parse_from(["train"].into_iter().chain(flags.split_whitespace()));
    trainer
        .map_err(|error| error.to_string())?
        .checkpoint
        .config()
        .map_err(|error| error.to_string())
}

#[test]
fn flags_take_our_spelling_and_torchtune_s() {
    for (flags, regions, matmuls) in [
        ("--first 2 --keep matmul", 2, 0),
        ("--ac-mode full", 6, 24),
        ("--ac-mode selective", 3, 12),
        ("--ac-mode selective --ac-option 3", 2, 8),
        ("--ac-mode selective --ac-option op", 6, 12),
        ("--ac-mode Selective --ac-option OP", 6, 12),
    ] {
        let run = Stack::small().configured(&from_flags(flags).unwrap());
        assert_eq!(
            (run.report.sites[0].regions, run.replays_of("mm")),
            (regions, matmuls),
            "{flags}"
        );
    }
    let _alone = alone();
    from_flags("--ac-mode none")
        .unwrap()
        .scope(|| Stack::small().step())
        .unwrap();
    assert!(last_step().sites.is_empty());
}

#[test]
fn swapping_goes_with_a_budget() {
    let stack = Stack {
        tokens: 128,
        depth: 3,
        block: Block::forward_by_parts,
        ..Stack::small()
    };
    let config = from_flags("--swap-attention --offload disk --budget 25%").unwrap();
    let run = stack.configured(&config);
    let sites = &run.report.sites;
    let swapped = sites
        .iter()
        .find(|site| site.layer_type == Some("Attention"));
    assert!(swapped.unwrap().offloaded_bytes > 0);
    assert_eq!(swapped.unwrap().replayed_operators, 0);
}

#[test]
fn conflicting_flags_are_refused_by_name() {
    for (flags, expected) in [
        ("--ac-option 2", "`--ac-option` needs `--ac-mode selective`"),
        (
            "--ac-mode selective --ac-option often",
            "`every` cannot be `often`",
        ),
        (
            "--ac-mode full --every 2",
            "`--ac-mode` conflicts with `--every`",
        ),
        (
            "--ac-mode none --budget 25%",
            "`--ac-mode none` conflicts with `--budget`",
        ),
        ("--budget 25% --first 2", "`budget` conflicts with `first`"),
        ("--swap-modules mlp", "--swap-attention"),
        ("--group 4 --every 2", "`group` conflicts with `every`"),
    ] {
        let error = from_flags(flags).unwrap_err();
        assert!(error.contains(expected), "{flags}: {error}");
    }
}

/// The environment is read once and `install` lasts, so each case runs in a process of its own.
#[test]
fn the_environment_and_the_order_of_sources() {
    const CASE: &str = "TCH_CHECKPOINT_TEST_CASE";
    if let Ok(case) = std::env::var(CASE) {
        return print_regions_of_a_step(&case);
    }
    let folder = tempfile::tempdir().unwrap();
    let output = |case: &str, mode: &str, file_text: &str| {
        let file = folder.path().join("checkpoint.toml");
        std::fs::write(&file, file_text).unwrap();
        let output = Command::new(std::env::current_exe().unwrap())
            .args([
                "--exact",
                "config::the_environment_and_the_order_of_sources",
                "--nocapture",
            ])
            .envs([(CASE, case), ("TCH_CHECKPOINT", mode)])
            .env("TCH_CHECKPOINT_CONFIG", file)
            .output()
            .unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    for (case, mode, file_text, expected) in [
        ("bare", "off", "", "regions: 0"),
        ("bare", "verify,report", "every = 2", "3 of 6"),
        ("bare", "of", "", "TCH_CHECKPOINT: `of` is not a mode"),
        (
            "bare",
            "",
            "every = 0",
            "checkpoint.toml: `every` cannot be `0`",
        ),
        ("installed", "", "every = 0", "refused before training"),
        ("installed", "", "every = 2\nfirst = 5", "regions: 1"),
        ("scoped", "", "every = 2\nfirst = 5", "regions: 5"),
    ] {
        let output = output(case, mode, file_text);
        assert!(
            output.contains(expected),
            "{case}, {mode}, {file_text}: {output}"
        );
    }
}

fn print_regions_of_a_step(case: &str) {
    if case != "bare" {
        Config::new(Policy::new().every(3))
            .install()
            .expect("refused before training");
    }
    match case {
        "scoped" => Config::new(Policy::new().every(1))
            .scope(|| Stack::small().step())
            .unwrap(),
        _ => Stack::small().step(),
    };
    println!(
        "regions: {}",
        last_step()
            .sites
            .iter()
            .map(|site| site.regions)
            .sum::<usize>()
    );
}
