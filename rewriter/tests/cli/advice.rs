//! What a run says: the commands that it prints, what it takes away, and what comes next.

use crate::project::{LIB, Project, Run, rewriter};

const LANGUAGE_MODEL: &str = "\
use tch::{nn, Tensor};

struct Block {
    attention: Attention,
    ff: FeedForward,
}

impl Block {
    fn forward(&self, x: &Tensor) -> Tensor {
        let x = x + self.attention.forward(x);
        &x + self.ff.forward(&x)
    }
}

struct Gpt {
    blocks: Vec<Block>,
    unembedding: nn::Linear,
}

impl Gpt {
    fn forward(&self, mut state: Tensor) -> Tensor {
        for block in &self.blocks {
            state = block.forward(&state);
        }
        state.apply(&self.unembedding)
    }
}

fn train(gpt: &Gpt, tokens: Tensor, next: &Tensor) {
    let scores = gpt.forward(tokens);
    let loss = scores.view([-1, 9]).cross_entropy_for_logits(&next.view(-1));
    loss.backward();
}
";

/// The command that `--list` prints for the candidate of this `kind`.
fn printed_command(project: &Project, flags: &str, kind: &str) -> String {
    let listing = project.run(&format!("--list --message-format json {flags}"));
    let mut messages = listing.messages().into_iter();
    let candidate = messages.find(|one| one["reason"] == "candidate" && one["kind"] == kind);
    let command = candidate.unwrap()["command"].as_str().unwrap().to_owned();
    command
        .strip_prefix("cargo checkpoint-rewrite ")
        .unwrap()
        .to_owned()
}

#[test]
fn a_printed_command_keeps_what_earlier_runs_wrote() {
    for flags in [
        "--whole --peak auto",
        "--whole --peak 6GiB --emit attribute",
        "--every 2 --keep mm,bmm --distribute-saved-activations",
        "--types Gpt --budget 2gb",
        "--modules attention --loops --offload host",
    ] {
        let project = Project::with(LANGUAGE_MODEL);
        let all_at_once = format!("- {flags} --tile-modules ff");
        let expected = project.pipe(&all_at_once, LANGUAGE_MODEL).exits(0).stdout;
        project.edit(flags);
        let command = printed_command(&project, "", "mlp");
        let mut again = rewriter(&project.path(""), "--no-verify");
        again.args(shell_words::split(&command).unwrap());
        Run::of(&mut again, "").exits(0).has_no_warning();
        let visible = |text: &str| text.replace([' ', '\n'], "");
        assert_eq!(visible(&project.read(LIB)), visible(&expected), "{command}");
    }
}

#[test]
fn a_printed_command_keeps_the_flags_of_the_listing() {
    let command = printed_command(&Project::with(LANGUAGE_MODEL), "--every 2", "mlp");
    assert_eq!(command, "src/lib.rs --tile-modules ff --every 2");
}

#[test]
fn a_run_says_what_it_takes_away() {
    for form in ["calls", "attribute"] {
        let project = Project::with(LANGUAGE_MODEL);
        project.edit(&format!("--whole --peak auto --emit {form}"));
        project.edit("--whole --peak 6GiB --diff").has_no_warning();
        let run = project.edit("--tile-modules ff");
        run.says("takes away `--peak auto` and 1 site (whole in Gpt::forward)");
        project
            .edit("--every 2")
            .says("takes away 1 site (tiles in Block::forward)");
        project.edit("--every 3").has_no_warning();
    }
}

#[test]
fn the_options_of_a_mark_are_not_taken_away() {
    let marked = LANGUAGE_MODEL.replace("for block", "// tch-checkpoint: every = 2\nfor block");
    let project = Project::empty();
    let rewritten = project.pipe("-", &marked).exits(0).stdout;
    project.pipe("-", &rewritten).exits(0).has_no_warning();
}

#[test]
fn a_run_ends_with_how_to_see_the_saving_and_with_the_edit_for_the_head() {
    let project = Project::with(LANGUAGE_MODEL);
    let run = project.edit("").says("TCH_CHECKPOINT=report");
    run.says(
        "have `Gpt::forward` return its head's input, `state`, as `hidden`, and replace the loss \
         with `tch_checkpoint::linear_cross_entropy(&hidden.flatten(0, -2), &gpt.unembedding.ws, \
         gpt.unembedding.bs.as_ref(), &next.view(-1), tch::Reduction::Mean, -100, 0.0)`",
    );
    assert!(!project.edit("--undo").stderr.contains("TCH_CHECKPOINT"));
}

#[test]
fn the_edit_for_a_head_that_was_not_found_says_what_its_names_stand_for() {
    let source = "use tch::Tensor;
        fn loss(logits: &Tensor, next: &Tensor) -> Tensor {
            logits.view([-1, 256]).cross_entropy_for_logits(&next.view(-1))
        }";
    let project = Project::with(source);
    project
        .edit("")
        .says("a head that is an `nn::Linear`, here called `head`");
}

#[test]
fn the_edit_names_the_model_whatever_its_method_is_called() {
    let renamed = LANGUAGE_MODEL
        .replace("fn forward(&self, mut state", "fn logits(&self, mut state")
        .replace("gpt.forward(", "gpt.logits(");
    let project = Project::with(&renamed);
    project.edit("").says("&gpt.unembedding.ws");
}

#[test]
fn the_edit_for_a_head_in_another_file_says_that_it_must_be_visible() {
    let (model, training) = LANGUAGE_MODEL.split_once("fn train").unwrap();
    let project = Project::with(&format!("use tch::Tensor;\nmod model;\nfn train{training}"));
    project.write("src/model.rs", model);
    project.edit("--allow-dirty").says("make the head `pub`");
}

#[test]
fn a_size_for_tiles_warns_if_the_run_writes_none() {
    let project = Project::with(LANGUAGE_MODEL);
    project.edit("--tile 256").says("writes no tiles");
    project
        .edit("--tile 256 --tile-modules ff")
        .has_no_warning();
}

#[test]
fn the_command_for_one_call_leaves_out_the_options_of_loops() {
    let project = Project::with(LANGUAGE_MODEL);
    let command = printed_command(&project, "--verbose --every 2 --keep matmul", "model");
    assert!(command.ends_with("--wrap --keep matmul"), "{command}");
}

#[test]
fn the_edit_follows_the_head_and_the_arguments_of_the_loss() {
    let edit = |body: &str| {
        let text = format!("fn loss(h: &Tensor, model: &Model, y: &Tensor) -> Tensor {{ {body} }}");
        Project::empty().pipe("- --list", &text).exits(0).stdout
    };
    for (body, words) in [
        (
            "let logits = h.matmul(&model.embedding.ws.tr()).flatten(0, 1);
             Tensor::cross_entropy_loss::<Tensor>(&logits, y, None, Sum, PAD, 0.1)",
            "(&h.flatten(0, -2), &model.embedding.ws, None, y, Sum, PAD, 0.1)`",
        ),
        (
            "model.lm_head.forward(h).transpose(1, 2).log_softmax(1, None).nll_loss(y)",
            "(&h, &model.lm_head.ws, model.lm_head.bs.as_ref(), y, ",
        ),
        (
            "h.apply(&model.head).narrow(1, 0, 7).reshape([-1, 9]).cross_entropy_for_logits(y)",
            "sliced as the logits are now",
        ),
        (
            "h.apply(&model.head).view([-1, 9]).cross_entropy_loss(y, Some(w), Sum, 0, 0.0)",
            "tch_checkpoint::tiled_sum",
        ),
    ] {
        assert!(edit(body).contains(words), "{}", edit(body));
    }
    let classifier = edit("h.apply(&model.head).cross_entropy_for_logits(y)");
    assert!(!classifier.contains("loss head"), "{classifier}");
}

#[test]
fn a_loss_alone_is_a_site_and_the_candidates_are_still_shown() {
    let project = Project::with(
        "fn train(net: &nn::Sequential, x: &Tensor, y: &Tensor) {
             let loss = Tensor::cross_entropy_for_logits(&net.forward(x), y);
             let other = net.forward(x).sum(None);
             (loss + other).backward();
         }",
    );
    let listing = project.run("--list").exits(0).says("no layer is wrapped");
    assert!(
        listing
            .stdout
            .contains("src/lib.rs:2:25: site train.loss (loss)")
    );
    assert!(listing.stdout.contains("src/lib.rs:3 --wrap"));
    project.run("--check --runtime stand-in").exits(1);
    project.edit("").says("add `--whole --peak auto`");
    project.run("--check").exits(0);
    project.edit("--whole").has_no_warning();
    project.edit("--undo");
    project.assert_untouched();
}

#[test]
fn each_example_in_the_help_runs() {
    let project = Project::with(&LANGUAGE_MODEL.replace("ff", "mlp"));
    let help = project.run("--help").exits(0).stdout;
    let lines = help.lines();
    let examples = lines.filter_map(|line| line.strip_prefix("  cargo checkpoint-rewrite"));
    let flags: Vec<_> = examples
        .filter_map(|rest| rest.split("  ").next())
        .collect();
    assert!(flags.len() >= 5, "{help}");
    project.edit("");
    for flags in flags {
        project.edit(flags);
    }
    project.assert_untouched();
}
