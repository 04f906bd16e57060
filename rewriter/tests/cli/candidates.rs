//! Code without a loop over layers.

use crate::project::{LIB, Project};

const NAMED_FIELDS: &str = "\
use tch::Tensor;

impl Block {
    fn forward(&self, x: &Tensor) -> Tensor {
        let x = x + self.self_attn.forward(x);
        let x = &x + self.cross_attn.forward(&x);
        &x + self.mlp.forward(&x)
    }
}

struct Net {
    down: Block,
    up: Block,
}

impl Net {
    fn forward(&self, x: &Tensor) -> Tensor {
        self.up.forward(&self.down.forward(x))
    }
}
";

#[test]
fn the_list_gives_each_candidate_its_command() {
    let listing = Project::with(NAMED_FIELDS).run("--list").exits(2);
    insta::assert_snapshot!(listing.stdout + &listing.stderr);
}

#[test]
fn whole_wraps_only_the_outermost_model() {
    let project = Project::with(NAMED_FIELDS);
    project.run("").exits(2).says("--whole --peak auto");
    project.edit("--whole --peak auto --runtime stand-in");
    let rewritten = project.read(LIB);
    let (block, net) = rewritten.split_once("impl Net").unwrap();
    assert!(!block.contains("whole!") && net.contains("whole!(Self, peak = \"auto\")"));
    project.edit("--undo");
    project.assert_untouched();
}

#[test]
fn a_star_stands_for_any_text() {
    let project = Project::with(NAMED_FIELDS);
    let sites = |flags| {
        let listing = project.run(&format!("--list --message-format json {flags}"));
        listing.exits(0).sites()
    };
    assert_eq!(sites("--modules *_attn"), ["src/lib.rs:5", "src/lib.rs:6"]);
    assert_eq!(sites("--types B*k"), ["src/lib.rs:4"]);
    project.run("--modules *_norm").exits(2).says("*_norm");
}
