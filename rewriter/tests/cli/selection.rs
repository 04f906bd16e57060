//! Which files and which sites are taken.

use crate::project::{LIB, MANIFEST, MODEL, Project, Run, rewriter};

const LOOP: &str =
    "pub fn run(layers: &[Layer], mut x: Tensor) { for l in layers { x = l.forward(x); } }\n";

fn sites(project: &Project, arguments: &str) -> Vec<String> {
    project
        .run(&format!("--list --message-format json {arguments}"))
        .exits(0)
        .sites()
}

#[test]
fn a_package_is_its_targets_and_their_modules() {
    let project = Project::with(
        "mod a; mod inline { mod b; } #[path = \"odd/name.rs\"] mod c; #[cfg(test)] mod checks;\n\
         cfg_if! { if #[cfg(unix)] { mod d; } } #[cfg(windows)] mod missing;",
    );
    project.write("src/a.rs", &format!("{LOOP}mod nested;"));
    let modules = [
        "examples/train.rs",
        "src/a/nested/mod.rs",
        "src/a.rs",
        "src/d.rs",
        "src/inline/b.rs",
        "src/odd/name.rs",
    ];
    let others = [
        "src/checks.rs",
        "src/orphan.rs",
        "tests/model.rs",
        "target/generated.rs",
    ];
    for file in modules
        .iter()
        .chain(&others)
        .filter(|file| **file != "src/a.rs")
    {
        project.write(file, LOOP);
    }
    let mut expected = modules.map(|file| format!("{file}:1")).to_vec();
    assert_eq!(sites(&project, ""), expected);
    expected.push("src/orphan.rs:1".to_owned());
    assert_eq!(sites(&project, "."), expected);
    assert_eq!(
        sites(&project, "tests/model.rs src/d.rs ./src/d.rs"),
        ["src/d.rs:1", "tests/model.rs:1"]
    );
}

#[test]
fn packages_are_chosen_as_cargo_does() {
    let project = Project::with(LOOP);
    project.write(
        "Cargo.toml",
        &format!("{MANIFEST}members = [\"other\", \"on-candle\"]\n"),
    );
    for (name, dependencies) in [
        ("other", ""),
        ("on-candle", "[dependencies]\ncandle-core = \"0.9\""),
    ] {
        let manifest = MANIFEST
            .replace("model", name)
            .replace("[workspace]", dependencies);
        project.write(&format!("{name}/Cargo.toml"), &manifest);
        project.write(&format!("{name}/{LIB}"), LOOP);
    }
    let (root, other) = ("src/lib.rs:1", "other/src/lib.rs:1");
    assert_eq!(sites(&project, ""), [root]);
    assert_eq!(sites(&project, "-p other"), [other]);
    assert_eq!(sites(&project, "--manifest-path other/Cargo.toml"), [other]);
    assert_eq!(sites(&project, "--workspace"), [other, root]);
    assert_eq!(sites(&project, "--workspace --exclude other"), [root]);
    project
        .run("-p othre")
        .exits(2)
        .says("near misses: `other`");
}

#[test]
fn functions_and_lines_narrow() {
    let project = Project::with(&format!("{MODEL}{LOOP}"));
    assert_eq!(sites(&project, "--function run"), ["src/lib.rs:28"]);
    for narrowing in [
        "--function Model::forward",
        "src/lib.rs:20",
        "src/lib.rs:19:9",
    ] {
        assert_eq!(sites(&project, narrowing), ["src/lib.rs:19"]);
    }
    project
        .run("src/lib.rs:22")
        .exits(2)
        .says("there is no site at src/lib.rs:22");
}

#[test]
fn a_name_that_matches_nothing_lists_the_near_misses() {
    let project = Project::with(MODEL);
    project
        .run("--modules head,layer")
        .exits(2)
        .says("`layer`; near misses: `layers`");
    project
        .run("--types Layers")
        .exits(2)
        .says("near misses: `Layer`");
    project
        .run("--function froward")
        .exits(2)
        .says("near misses: `forward`");
    project.assert_untouched();
}

#[test]
fn a_struct_attribute_in_another_file_is_honoured() {
    let project = Project::with(MODEL);
    project.write("src/types.rs", "#[checkpoint(every = 2)]\nstruct Model;\n");
    project.edit(LIB);
    assert!(
        project
            .read(LIB)
            .contains("layers!(&self.layers, inherit = Self)")
    );
}

#[test]
fn each_line_must_have_a_site() {
    let project = Project::with(MODEL);
    let run = project.run("src/lib.rs:19 src/lib.rs:3");
    run.exits(2).says("there is no site at src/lib.rs:3");
    project.assert_untouched();
}

#[test]
fn files_are_named_from_the_current_folder() {
    let project = Project::with(MODEL);
    let check = Run::of(&mut rewriter(&project.path("src"), "--check"), "").exits(1);
    check.says("change ../Cargo.toml\n").says("change lib.rs\n");
}

#[test]
fn test_code_keeps_its_edits_until_they_are_undone() {
    let project = Project::with(MODEL);
    project.write("tests/model.rs", LOOP);
    project.commit();
    project.edit("tests/model.rs");
    project.edit("");
    assert!(project.read("tests/model.rs").contains("recompute!"));
    project.edit("--undo");
    assert_eq!(project.read("tests/model.rs"), LOOP);
}

#[test]
fn sites_that_the_flags_do_not_reach_are_counted() {
    let project = Project::with(&format!("{MODEL}#[checkpoint]\n{LOOP}"));
    let run = project.edit("--every 2");
    run.says("2 sites in 1 file (1 by your own attribute");
}

#[test]
fn a_tensor_of_the_crates_own_is_not_that_of_tch() {
    let project = Project::with(MODEL);
    project.write("Cargo.toml", MANIFEST);
    let listing = project.run("--list -v").exits(2);
    assert!(listing.stdout.contains("not written for tch"));
    project.write("src/tensor.rs", "pub use back_end::tch;\n");
    project.run("--list").exits(0);
}
