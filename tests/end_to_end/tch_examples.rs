//! tch's own training examples, of which only one has a loop over layers.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use xtask::command::{cargo, dependency};
use xtask::scratch::Scratch;

use crate::support::{BUILT, run, succeed};

/// They need crates that the workspace lacks, so their rewritten code is not compiled.
const NEED_MORE: [&str; 2] = ["reinforcement-learning", "translation"];

fn examples() -> PathBuf {
    dependency(cargo(), "tch").unwrap().join("examples")
}

/// Each file's name and text.
fn sources_in(folder: &Path) -> Vec<(String, String)> {
    let names = fs::read_dir(folder)
        .unwrap()
        .map(|it| it.unwrap().file_name());
    let names = names.filter_map(|name| name.into_string().ok());
    let with_text = |name: String| (name.clone(), fs::read_to_string(folder.join(name)).unwrap());
    Vec::from_iter(names.filter(|name| name.ends_with(".rs")).map(with_text))
}

/// The arguments of each command that `--list` prints for a file, and of one for its sites.
fn commands(scratch: &Scratch, file: &str) -> Vec<Vec<String>> {
    let mut list = scratch.rewriter(file).unwrap();
    let (_, [rows, _]) = run(list.args(["--list", "--message-format=json"]));
    let rows = rows.lines().map(|row| serde_json::from_str(row).unwrap());
    let command = |row: Value| match row["reason"].as_str()? {
        "site" => Some(vec![file.to_owned()]),
        _ => {
            let words = row["command"].as_str()?.split(' ').skip(2);
            Some(words.map(str::to_owned).collect())
        }
    };
    rows.filter_map(command).collect()
}

fn rewrite(scratch: &Scratch, command: &[String]) {
    succeed(scratch.rewriter(&command[0]).unwrap().args(&command[1..]));
}

#[test]
fn each_has_a_site_or_a_candidate_and_each_printed_command_works() {
    let folders = fs::read_dir(examples())
        .unwrap()
        .map(|it| it.unwrap().path());
    let mut trainers = 0;
    for folder in folders.filter(|path| path.is_dir()) {
        let (scratch, sources) = (Scratch::new(&BUILT, "").unwrap(), sources_in(&folder));
        for (file, text) in &sources {
            scratch.write(file, text).unwrap();
        }
        let trains = |text: &str| text.contains(".backward_step") || text.contains(".backward()");
        for (file, text) in sources.iter().filter(|(_, text)| trains(text)) {
            trainers += 1;
            let commands = commands(&scratch, file);
            assert!(!commands.is_empty(), "{}", folder.join(file).display());
            for command in commands {
                println!("{}: {command:?}", folder.display());
                rewrite(&scratch, &command);
                assert!(scratch.read(file).unwrap().contains("tch_checkpoint::"));
                if !NEED_MORE.iter().any(|name| folder.ends_with(name)) {
                    succeed(scratch.compiler().unwrap().arg("--emit=metadata"));
                }
                succeed(scratch.rewriter(file).unwrap().arg("--undo"));
                assert_eq!(scratch.read(file).unwrap(), *text);
            }
        }
    }
    assert!(trainers >= 13, "{trainers}");
}

#[test]
fn two_without_a_loop_train_identically_in_less_memory() {
    let scratch = Scratch::new(&BUILT, include_str!("programs/tch_examples.rs")).unwrap();
    for (name, builder) in [("cifar", "fn fast_resnet"), ("gan", "fn discriminator")] {
        let text = fs::read_to_string(examples().join(name).join("main.rs")).unwrap();
        let text = text.replace(builder, &format!("pub {builder}"));
        let file = format!("{name}.rs");
        scratch.write(&file, &text).unwrap();
        scratch.write(&format!("plain_{file}"), &text).unwrap();

        let line = text
            .lines()
            .position(|line| line.contains(builder))
            .unwrap()
            + 2;
        let place = format!("{file}:{line}");
        let mut commands = commands(&scratch, &file).into_iter();
        rewrite(&scratch, &commands.find(|it| it[0] == place).unwrap());
    }
    succeed(&mut scratch.lint_and_build().unwrap());
}
