//! The fine-tuning example, on real weights from the Hugging Face hub.

use std::process::Command;
use std::{env, fs};

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{BUILT, column, fail, python, succeed};

const MODEL: &str = "sentence-transformers/all-MiniLM-L6-v2";

const TEXT: &str = "\
The ferry leaves at dawn, whatever the weather, and the café on its upper deck opens an hour later.
Gulls follow it.

Most passengers sleep through the crossing, although the strait is famously rough in November.
On the far side a narrow-gauge railway climbs 1,200 metres to an observatory.
";

/// The example, in a folder that holds `text.txt`.
fn finetune(folder: &TempDir) -> Command {
    let mut example = BUILT.program("finetune").unwrap();
    example.current_dir(folder);
    example.args(["text.txt", "--batch-size=4"]);
    example
}

fn folder_with(text: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("text.txt"), text).unwrap();
    folder
}

#[test]
fn it_agrees_with_pytorch_transformers_and_trains_the_same_with_checkpointing_off() {
    let folder = folder_with(&TEXT.repeat(2));
    let train = || {
        let mut example = finetune(&folder);
        example.args(["--steps=12", "--hidden-states=states.safetensors"]);
        example
    };
    let on = succeed(&mut train());
    let off = succeed(train().env("TCH_CHECKPOINT", "off"));

    let losses = column(&on, "loss");
    assert_eq!(losses, column(&off, "loss"));
    let (first, last) = (&losses[..3], &losses[9..]);
    assert!(last.iter().sum::<f32>() < 0.9 * first.iter().sum::<f32>());
    let (held, held_when_off) = (column(&on, "held"), column(&off, "held"));
    assert!(
        held.iter()
            .zip(held_when_off)
            .all(|(on, off)| *on < 0.5 * off)
    );

    let mut compare = python("compare_with_transformers.py");
    compare.current_dir(&folder);
    let difference = succeed(compare.args([MODEL, "text.txt", "states.safetensors"]));
    assert!(difference.trim().parse::<f64>().unwrap() < 1e-4);
}

#[test]
fn saved_weights_train_on_from_a_folder_that_has_only_a_vocabulary() {
    let folder = folder_with(TEXT);
    let before = succeed(finetune(&folder).args(["--steps=4", "--save=model.safetensors"]));

    let downloads = env::home_dir()
        .unwrap()
        .join(".cache/tch-checkpoint/models");
    let read = |file| fs::read_to_string(downloads.join(MODEL).join(file)).unwrap();
    let tokenizer: Value = serde_json::from_str(&read("tokenizer.json")).unwrap();
    let ids = tokenizer["model"]["vocab"].as_object().unwrap();
    let mut words = Vec::from_iter(ids.keys().map(String::as_str));
    words.sort_by_key(|word| ids[*word].as_u64());
    fs::write(folder.path().join("vocab.txt"), words.join("\n")).unwrap();
    fs::write(folder.path().join("config.json"), read("config.json")).unwrap();

    let after = succeed(finetune(&folder).args(["--steps=1", "--model=."]));
    assert!(column(&after, "loss")[0] < 0.95 * column(&before, "loss")[0]);
}

#[test]
fn it_refuses_what_it_cannot_train() {
    let folder = folder_with(TEXT);
    let refusal = |argument: &str| fail(finetune(&folder).arg(argument));
    assert!(refusal("--model=./absent").contains("is neither a folder nor"));
    assert!(refusal("--model=.").contains("has no config.json"));
    assert!(refusal("--save=absent/weights.safetensors").contains("does not exist"));

    fs::write(
        folder.path().join("config.json"),
        r#"{"model_type": "gpt2"}"#,
    )
    .unwrap();
    assert!(refusal("--model=.").contains(r#"needs "bert""#));
}
