//! What each use of the attribute does to a training step.

use tch::Tensor;
use tch::nn::{self, Module};
use tch_checkpoint::{SequentialExt, SiteReport, checkpoint};

use crate::support::{WIDTH, compare_with_plain};

#[derive(Debug)]
struct Attention(nn::Linear);

impl Module for Attention {
    fn forward(&self, x: &Tensor) -> Tensor {
        x.apply(&self.0).sin().dropout(0.1, true).sin()
    }
}

#[derive(Debug)]
struct Mlp(nn::Linear);

impl Module for Mlp {
    fn forward(&self, x: &Tensor) -> Tensor {
        x.apply(&self.0).cos().gelu("none").cos()
    }
}

fn linear(path: nn::Path) -> nn::Linear {
    nn::linear(path, WIDTH, WIDTH, Default::default())
}

fn mlps(path: &nn::Path) -> Vec<Mlp> {
    (0..6).map(|index| Mlp(linear(path / index))).collect()
}

fn only(mut sites: Vec<SiteReport>) -> SiteReport {
    assert_eq!(sites.len(), 1, "{sites:?}");
    sites.remove(0)
}

#[test]
fn every_counts_rounds_afresh_for_each_run_of_a_loop() {
    #[checkpoint(every = 2, impl = "non_reentrant")]
    fn forward(layers: &[Mlp], mut x: Tensor) -> Tensor {
        for (index, layer) in layers.iter().enumerate() {
            if index == 0 {
                continue;
            }
            x = layer.forward(&x);
        }
        x
    }
    let line = line!() - 8;
    // Of three rounds only the second is a region, in both runs.
    let site = only(compare_with_plain(mlps, |layers, x| {
        forward(&layers[3..], forward(&layers[..3], x))
    }));
    assert_eq!((site.calls, site.regions), (4, 2));
    assert_eq!(
        (site.name, site.layer_type),
        ("forward.layers", Some("Mlp"))
    );
    assert_eq!(site.place, format!("{}:{line}", file!()));
}

#[test]
fn a_list_and_a_quoted_number_reach_the_runtime() {
    #[checkpoint(first = "4", keep = ["addmm", "gelu"])]
    fn forward(layers: &[Mlp], x: Tensor) -> Tensor {
        layers.iter().fold(x, |x, layer| x.apply(layer))
    }
    let site = only(compare_with_plain(mlps, |layers, x| forward(layers, x)));
    assert_eq!(site.regions, 4);
    assert_eq!(
        site.replayed_by_name.into_keys().collect::<Vec<_>>(),
        ["cos"]
    );
}

#[test]
fn modules_wraps_the_named_call_and_not_its_input() {
    struct Layer {
        attention: Attention,
        mlp: Mlp,
    }
    #[checkpoint(modules = "mlp")]
    impl Layer {
        fn forward(&self, x: &Tensor) -> Tensor {
            let x = self.mlp.forward(&self.attention.forward(x));
            x.apply(&self.attention).apply(&self.mlp)
        }
    }
    let new = |path: &nn::Path| Layer {
        attention: Attention(linear(path / "attention")),
        mlp: Mlp(linear(path / "mlp")),
    };
    let sites = compare_with_plain(new, |layer, x| layer.forward(&x));
    assert_eq!(sites.len(), 2);
    for site in sites {
        assert_eq!(
            (site.name, site.layer_type, site.regions),
            ("Layer::forward.mlp", Some("Mlp"), 1)
        );
        assert!(
            site.replayed_by_name.contains_key("cos") && !site.replayed_by_name.contains_key("sin")
        );
    }
}

#[test]
fn a_module_whose_input_is_updated_in_place_keeps_the_old_one() {
    #[checkpoint(modules = "mlp", every = 2)]
    fn forward(mlp: &impl Module, mut x: Tensor) -> Tensor {
        for _ in 0..4 {
            x += mlp.forward(&x);
        }
        x
    }
    let new = |path: &nn::Path| nn::seq().add_fn(|x| x * 2.0).add(Mlp(linear(path / "mlp")));
    let site = only(compare_with_plain(new, forward));
    assert_eq!((site.calls, site.regions), (4, 2));
}

mod declared {
    #[tch_checkpoint::checkpoint(every = 3, impl = "non_reentrant")]
    #[derive(Debug)]
    pub(super) struct Block<M>(pub(super) M);
}

#[checkpoint]
impl<M: Module> Module for declared::Block<M> {
    fn forward(&self, x: &Tensor) -> Tensor {
        self.0.forward(x)
    }
}

#[checkpoint(every = 2)]
impl declared::Block<Mlp> {
    fn forward_negated(&self, x: &Tensor) -> Tensor {
        -self.0.forward(x)
    }
}

#[test]
fn a_struct_sets_the_policy_below_that_of_its_impl() {
    let new = |path: &nn::Path| Vec::from_iter(mlps(path).into_iter().map(declared::Block));
    let sites = compare_with_plain(new, |blocks, x| {
        let x = blocks.iter().fold(x, |x, block| block.forward(&x));
        blocks.iter().fold(x, |x, block| block.forward_negated(&x))
    });
    let counts: Vec<_> = sites
        .iter()
        .map(|site| (site.name, site.layer_type, site.regions))
        .collect();
    assert_eq!(
        counts,
        [
            ("Block::forward", Some("Block"), 2),
            ("Block::forward_negated", Some("Block"), 3)
        ]
    );
}

/// This must compile, although nothing calls the method yet.
#[checkpoint(every = 2)]
struct Unused<'a, M>(&'a [M]);

#[checkpoint]
#[expect(dead_code)]
impl<M: Module> Unused<'_, M> {
    fn forward(&self, x: Tensor) -> Tensor {
        self.0.iter().fold(x, |x, layer| x.apply(layer))
    }
}

#[test]
fn nested_sites_replay_no_operator_twice() {
    struct Stage(Vec<Mlp>);
    impl Stage {
        #[checkpoint]
        fn forward(&self, x: &Tensor) -> Tensor {
            self.0.iter().fold(x.sin(), |x, layer| x.apply(layer)).sin()
        }
    }
    #[checkpoint]
    fn forward(stages: &[Stage], x: Tensor) -> Tensor {
        stages.iter().fold(x, |x, stage| stage.forward(&x))
    }
    let new = |path: &nn::Path| [Stage(mlps(&(path / 0))), Stage(mlps(&(path / 1)))];
    let sites = compare_with_plain(new, |stages, x| forward(stages, x));
    assert_eq!(
        sites.iter().map(|site| site.regions).collect::<Vec<_>>(),
        [2, 12]
    );
    let products = sites
        .iter()
        .filter_map(|site| site.replayed_by_name.get("addmm"));
    assert_eq!(products.sum::<usize>(), 12);
}

#[test]
fn a_builder_counts_through_its_nest_and_can_be_written_by_hand() {
    #[checkpoint(every = 2)]
    fn build(path: &nn::Path) -> nn::SequentialT {
        let mut seq = nn::seq_t();
        for stage in 0..2 {
            for index in 0..3 {
                seq = seq.add(Mlp(linear(path / stage / index)));
            }
        }
        seq.add_checkpointed(Attention(linear(path / "last")))
    }
    let sites = compare_with_plain(build, |seq, x| x.apply_t(seq, true));
    let counts: Vec<_> = sites
        .iter()
        .map(|site| (site.layer_type, site.calls, site.regions))
        .collect();
    assert_eq!(counts, [(Some("Mlp"), 6, 3), (Some("Attention"), 1, 1)]);
}
