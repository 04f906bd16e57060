//! `--whole` wraps the way from the loss to the layers.

use crate::project::{LIB, Project, Run};

const ENCODER: &str = "\
use tch::{nn, Tensor};

struct Encoder {
    layers: Vec<Block>,
}

impl Encoder {
    fn encode(&self, mut x: Tensor) -> Tensor {
        for layer in &self.layers {
            x = layer.forward(&x);
        }
        x
    }
}

struct Block {
    linear: nn::Linear,
}

impl Block {
    fn forward(&self, x: &Tensor) -> Tensor {
        x.apply(&self.linear).relu()
    }
}

struct ContrastiveLoss;

impl ContrastiveLoss {
    fn forward(&self, a: &Tensor, b: &Tensor) -> Tensor {
        (a - b).square().mean(None)
    }
}
";

const AGENT: &str = "\
use tch::{nn, Tensor};

struct Agent {
    net: nn::Sequential,
}

impl Agent {
    fn act_forward(&self, state: &Tensor) -> Tensor {
        self.net.forward(state).softmax(-1, None)
    }

    fn loss(&self, states: &Tensor, returns: &Tensor) -> Tensor {
        (self.net.forward(states) - returns).square().mean(None)
    }
}
";

const BUILDERS: &str = "\
use tch::nn;

fn block(path: nn::Path) -> impl nn::ModuleT {
    let linear = nn::linear(path, 8, 8, Default::default());
    nn::func_t(move |x, _| x.apply(&linear).relu())
}

fn net(path: &nn::Path) -> impl nn::ModuleT {
    let (first, second) = (block(path / 1), block(path / 2));
    nn::func_t(move |x, train| {
        let x = x.apply_t(&first, train);
        x.apply_t(&second, train)
    })
}

pub fn default_net(path: &nn::Path) -> impl nn::ModuleT {
    net(path)
}
";

fn list(library: &str, flags: &str) -> Run {
    let flags = format!("- --whole --list --message-format json {flags}");
    Project::empty().pipe(&flags, library)
}

/// Each site that `--whole` finds, as its kind and its function.
#[track_caller]
fn wrapped(library: &str) -> Vec<String> {
    described(&list(library, "").exits(0).has_no_warning())
}

fn described(run: &Run) -> Vec<String> {
    let sites = run
        .messages()
        .into_iter()
        .filter(|one| one["reason"] == "site");
    let describe = |site: serde_json::Value| format!("{} {}", site["kind"], site["function"]);
    sites.map(|site| describe(site).replace('"', "")).collect()
}

#[test]
fn the_layers_are_wrapped_whatever_their_method_is_called() {
    let trainer = "
        fn train(encoder: &Encoder, criterion: &ContrastiveLoss, opt: &mut nn::Optimizer) {
            let (a, b) = (encoder.encode(batch()), encoder.encode(batch()));
            opt.backward_step(&criterion.forward(&a, &b));
        }";
    for library in [ENCODER.to_owned(), format!("{ENCODER}{trainer}")] {
        assert_eq!(wrapped(&library), ["whole Encoder::encode"]);
    }
}

#[test]
fn an_agent_is_wrapped_where_it_trains_and_not_where_it_acts() {
    let trainer = "
        fn update(opt: &mut nn::Optimizer, loss: &Tensor) {
            opt.backward_step(loss);
        }

        fn main() {
            let agent = Agent::new();
            let mut states = Vec::new();
            for _ in 0..10 {
                let action = agent.act_forward(&world.state());
                states.push(world.advance(&action));
            }
            let loss = agent.loss(&Tensor::stack(&states, 0), &returns);
            update(&mut opt, &loss);
        }";
    for library in [AGENT.to_owned(), format!("{AGENT}{trainer}")] {
        assert_eq!(wrapped(&library), ["whole Agent::loss"]);
    }
    let renamed = AGENT.replace("act_forward", "forward");
    assert_eq!(wrapped(&renamed), ["whole Agent::loss"]);
}

#[test]
fn the_way_leads_through_other_files_and_traits() {
    let project = Project::with(
        "mod encoder;
         use tch::Tensor;
         trait Learner { fn objective(&self, x: Tensor) -> Tensor; }
         struct Task { encoder: Option<Box<Encoder>> }
         impl Learner for Task {
             fn objective(&self, x: Tensor) -> Tensor {
                 self.encoder.as_ref().unwrap().encode(x).sum(None)
             }
         }
         fn step<L: Learner>(learner: &L, x: Tensor) { learner.objective(x).backward(); }",
    );
    project.write("src/encoder.rs", ENCODER);
    let run = project.run("--whole --list --message-format json");
    assert_eq!(
        described(&run.exits(0).has_no_warning()),
        ["whole Task::objective"]
    );
}

#[test]
fn a_model_that_is_a_closure_is_wrapped_inside_it() {
    assert_eq!(wrapped(BUILDERS), ["whole net"]);
    let project = Project::empty();
    let text = project
        .pipe("- --whole --peak auto", BUILDERS)
        .exits(0)
        .stdout;
    let guard = "train| {\n        let _region = tch_checkpoint::whole!(peak = \"auto\");\n";
    assert!(text.contains(guard), "{text}");
    assert_eq!(project.pipe("- --undo", &text).exits(0).stdout, BUILDERS);

    let text = project
        .pipe("- --whole --function block", BUILDERS)
        .exits(0)
        .stdout;
    assert!(
        text.contains("|x, _| tch_checkpoint::recompute!(x.apply(&linear).relu())"),
        "{text}"
    );
    let again = project.pipe("- --whole --function block", &text);
    assert_eq!(again.exits(0).has_no_warning().stdout, text);
}

#[test]
fn a_sequential_that_nothing_here_calls_has_its_layers_wrapped() {
    let library = "
        pub fn net(path: &nn::Path) -> nn::Sequential {
            nn::seq().add(layer(path / 1)).add_fn(|x| x.relu()).add(layer(path / 2))
        }";
    assert_eq!(wrapped(library), ["builder net"]);
}

#[test]
fn a_model_without_a_type_is_wrapped_with_all_its_layers_where_it_is_called() {
    let trainer = "
        fn train(body: &nn::Sequential, head: &nn::Sequential, x: &Tensor) {
            let targets = tch::no_grad(|| {
                x.apply(body)
            });
            let y = x.apply(body).apply(head);
            let shown = x.apply(head);
            y.mse_loss(&targets, Reduction::Mean).backward();
        }";
    let text = Project::empty().pipe("- --whole", trainer).exits(0).stdout;
    assert_eq!(text.matches("recompute!").count(), 1);
    assert!(
        text.contains("recompute!(x.apply(body).apply(head), with_inputs = true)"),
        "{text}"
    );
}

#[test]
fn a_call_among_the_arguments_of_a_loss_is_wrapped_or_named() {
    let trainer = |body: &str| {
        format!(
            "fn update(loss: &Tensor) {{ loss.backward(); }}
             fn train(net: &nn::Sequential, x: &Tensor, y: &Tensor) {{
                 {body}
             }}"
        )
    };
    for body in [
        "let loss = huber(&net.forward(x), y); update(&loss);",
        "opt.backward_step(&Tensor::mse_loss(&x.apply(net), y, Mean));",
        "tch::autocast(true, || net.forward(x)).sum(None).backward();",
    ] {
        assert_eq!(wrapped(&trainer(body)), ["call train"], "{body}");
    }
    let in_branches = "let y = if c { net.forward(x) } else { x.apply(net) }; y.backward();";
    assert_eq!(wrapped(&trainer(in_branches)), ["call train"; 2]);
    for body in [
        "update(&net.forward(x).sum(None));",
        "let (a, b) = (net.forward(x), net.forward(y)); (a - b).backward();",
    ] {
        let run = list(&trainer(body), "").exits(2);
        run.says("<stdin>:3: this call of a model in train is left outside");
    }
}

#[test]
fn a_boxed_closure_is_wrapped_where_it_is_called() {
    let library = "
        fn model(path: &nn::Path) -> Box<dyn Fn(&Tensor) -> Tensor> { todo!() }

        fn train(x: &Tensor) {
            let model = model(&path);
            let y = model(x);
            y.sum(None).backward();
        }";
    assert_eq!(wrapped(library), ["call train"]);
}

#[test]
fn a_forward_without_tensors_is_left_alone() {
    let library = "
        #[cfg(feature = \"torch\")]
        use tch::Tensor;

        pub struct Life { rule: u32 }

        impl Life {
            pub fn forward(&self, x: &Grid) -> Grid { x.shifted().combined(self.rule) }
        }";
    for grid in [
        "use crate::grid::Grid;",
        "struct Grid(Vec<f32>);",
        "type Grid = Vec<u8>;",
    ] {
        let run = list(&format!("{grid}{library}"), "").exits(2);
        assert!(
            run.messages().iter().all(|one| one["reason"] == "error"),
            "{}",
            run.stdout
        );
    }
    for grid in ["struct Grid { cells: Tensor }", "type Grid = Tensor;"] {
        assert_eq!(
            wrapped(&format!("{grid}{library}")),
            ["whole Life::forward"]
        );
    }
}

#[test]
fn a_layer_loop_that_is_left_outside_is_named() {
    let trainer = "fn train(block: &Block, x: &Tensor) { block.forward(x).backward(); }";
    let project = Project::with(&format!("{ENCODER}{trainer}"));
    let run = project.edit("--whole");
    let run = run.says("src/lib.rs:9: the loop over layers in Encoder::encode is left outside");
    run.says("--function Encoder::encode` wraps it");
    let run = Project::with(&format!("{ENCODER}{trainer}")).edit("--whole --peak auto");
    run.says("--function Encoder::encode --peak auto` wraps it");
    project
        .edit("--whole --function Encoder::encode")
        .has_no_warning();
    assert_eq!(project.read(LIB).matches("whole!(Self)").count(), 2);
}
