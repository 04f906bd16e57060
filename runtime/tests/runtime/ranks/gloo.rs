//! Ranks as processes, on libtorch's own process group. Starting one is slow, so each test does much.

use std::time::Duration;

use tch::{Device, Kind, Tensor};
use tch_checkpoint::memory::Meter;
use tch_checkpoint::{
    Group, Keep, Peak, Policy, ProcessGroup, TensorParallelGroup, set_tensor_parallel_group,
};

use super::model::{
    Collectives, LAYERS, Model, ODD, assert_within_a_tenth, bytes_of, distributed, numbers, plain,
    reported,
};
use super::processes::on_processes;
use crate::support::{FLOAT, backward_error, bits, fresh_site, region, total, work};

/// Long enough for all ranks to start on a busy machine.
const PATIENT: Duration = Duration::from_secs(100);

impl Collectives for ProcessGroup {
    fn enter(&self, tensor: &Tensor) -> Tensor {
        self.copy_to(tensor).unwrap().dropout(0.1, true)
    }

    fn sum(&self, tensor: Tensor) -> Tensor {
        self.reduce_from(&tensor).unwrap()
    }
}

fn join(timeout: Duration) -> ProcessGroup {
    let group = ProcessGroup::gloo(timeout).unwrap();
    set_tensor_parallel_group(group.clone());
    group
}

fn model(group: &ProcessGroup, halves: usize, policy: Policy) -> Model<'_> {
    Model::new((group, group.rank()), ODD, halves, policy)
}

#[test]
fn two_processes() {
    on_processes(2, |_| false, everything);
}

#[test]
fn three_processes() {
    on_processes(3, |_| false, everything);
}

fn everything() {
    let group = join(PATIENT);
    #[cfg(target_os = "linux")]
    {
        let addresses = super::processes::listening_addresses();
        assert!(
            addresses.len() > usize::from(group.rank() == 0),
            "{addresses:?}"
        );
        assert!(addresses.iter().all(|it| it == "0100007F"), "{addresses:?}");
    }
    unequal_ranks_all_get_an_error(&group);
    each_rank_holds_its_share(&group);
    each_rank_follows_its_own_peak(&group);
    ranks_keep_differently_in_groups(&group);
    split_layers_compute_what_whole_ones_do(&group);
}

fn each_rank_holds_its_share(group: &ProcessGroup) {
    let step = |model: &Model<'_>| {
        tch::manual_seed(group.rank() as i64);
        let meter = Meter::start(Device::Cpu);
        model.loss().backward();
        // Not the meter's held bytes: Gloo's thread may still own the last collective's tensor.
        let (held, peak) = (reported(), meter.peak());
        (model.gradients(), held, peak)
    };
    let [whole, split] = [Policy::new(), distributed()].map(|policy| model(group, 1, policy));
    let (expected, ..) = plain(|| step(&whole));
    let (_, whole_held, whole_peak) = step(&whole);
    for _ in ["checked", "later"] {
        let (gradients, held, peak) = step(&split);
        println!("holds {held} bytes of {whole_held}, and peaks at {peak} of {whole_peak}");
        assert!(gradients == expected && peak < whole_peak);
        // Both also hold dropout's masks.
        let masks = whole_held - LAYERS * bytes_of(ODD);
        assert_within_a_tenth(held - masks, LAYERS * bytes_of(ODD) / group.size());
    }
}

fn each_rank_follows_its_own_peak(group: &ProcessGroup) {
    let is_short = group.rank() == 0;
    let peak = Peak::Bytes(if is_short { 1 } else { 1 << 30 });
    let model = model(group, 2, distributed().peak(peak));
    let step = || {
        tch::manual_seed(group.rank() as i64);
        model.step()
    };
    let expected = plain(step);
    assert!(step() == expected && step() == expected);
    // Each layer must hold its share of its input and of one all-reduce's result.
    let shares = 2 * LAYERS * bytes_of(ODD) / group.size();
    let held = reported();
    println!("holds {held} bytes, of which {shares} are shares");
    assert_eq!(held < shares * 3 / 2, is_short);
}

fn ranks_keep_differently_in_groups(group: &ProcessGroup) {
    let keep = [Keep::None, Keep::All, Keep::Matmul][group.rank()].clone();
    let model = model(group, 2, distributed().keep(keep).group(Group::Layers(3)));
    let twice = || {
        tch::manual_seed(group.rank() as i64);
        let loss = total(&model.forward_with(|_, x| x));
        let first = Tensor::run_backward(&[&loss], &[&model.input], true, false);
        loss.backward();
        (bits(&first[0]), model.gradients())
    };
    assert!(plain(twice) == twice());
}

/// Against one process that has all the weights, up to the second derivative.
fn split_layers_compute_what_whole_ones_do(group: &ProcessGroup) {
    let (rank, width) = (group.rank() as i64, 4 * group.size() as i64);
    let leaf = |shape: &[i64], seed| {
        numbers(shape, seed)
            .to_kind(Kind::Double)
            .detach()
            .set_requires_grad(true)
    };
    let leaves = [leaf(&[9, 5], 0), leaf(&[5, width], 1), leaf(&[width, 5], 2)];
    let [x, up, down] = &leaves;
    let gradients = |output: Tensor| {
        let loss = output.sin().sum(None);
        let slope = Tensor::run_backward(&[&loss], &[x], true, true).remove(0);
        Tensor::run_backward(&[loss + slope.square().sum(None)], &leaves, false, false)
    };
    let expected = gradients((x + x.matmul(up).tanh().matmul(down)).matmul(up));

    let (site, x) = (fresh_site(distributed()), x * 1.0);
    let mut found = gradients(region(site, || {
        let (up, down) = (up.narrow(1, 4 * rank, 4), down.narrow(0, 4 * rank, 4));
        let inner = group.copy_to(&x).unwrap().matmul(&up).tanh();
        let hidden = &x + group.reduce_from(&inner.matmul(&down)).unwrap();
        group
            .gather_from(&group.copy_to(&hidden).unwrap().matmul(&up), -1)
            .unwrap()
    }));
    // Each rank has the gradient of its own columns and rows.
    (found[1..].iter_mut()).for_each(|gradient| group.all_reduce(gradient).unwrap());
    for (found, expected) in found.iter().zip(&expected) {
        assert!(found.allclose(expected, 1e-10, 1e-12, false));
    }
}

fn unequal_ranks_all_get_an_error(group: &ProcessGroup) {
    let (rank, site) = (group.rank(), fresh_site(distributed()));
    let uneven = numbers(&[64 + rank as i64, 32], 0) + 1.0;
    let different = numbers(&[64, 32], rank) + 1.0;
    let mut same = Tensor::ones(8, FLOAT);
    let out_of_step = match rank {
        0 => group.gather_from(&same, 0).map(drop),
        _ => group.all_reduce(&mut same),
    };
    for (error, cause) in [
        (
            backward_error(&region(site, || work(&uneven))),
            "inputs have unequal sizes",
        ),
        (
            backward_error(&region(site, || work(&different))),
            "differ between ranks 0 and 1",
        ),
        (
            group.reduce_from(&uneven).unwrap_err().to_string(),
            "unequal sizes",
        ),
        (
            group.gather_from(&uneven, 0).unwrap_err().to_string(),
            "unequal sizes",
        ),
        (
            group.all_gather(&same, &same).unwrap_err().to_string(),
            "times its elements",
        ),
        (out_of_step.unwrap_err().to_string(), "out of step"),
    ] {
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_rank_hangs_then_dies_then_never_comes() {
    on_processes(
        3,
        |rank| rank == 1,
        || {
            // Once the patient group has met, all ranks are running.
            let (patient, hasty) = (join(PATIENT), join(Duration::from_secs(3)));
            let (x, is_lost) = (numbers(&[64, 32], 0) + 1.0, patient.rank() == 1);
            let forward = || region(fresh_site(distributed()), || work(&x));
            if !is_lost {
                let error = backward_error(&forward());
                assert!(
                    error.contains("another rank has died or takes over 3s"),
                    "{error}"
                );
            }
            set_tensor_parallel_group(patient.clone());
            // The lost rank has hung here, with its end of the other group open.
            patient.all_reduce(&mut Tensor::ones(1, FLOAT)).unwrap();
            drop(hasty);

            let output = forward();
            if is_lost {
                std::process::exit(1);
            }
            let error = backward_error(&output);
            assert!(
                error.contains("another rank has died") && !error.contains("Timed out"),
                "{error}"
            );
            let error = ProcessGroup::gloo(Duration::from_secs(1)).unwrap_err();
            assert!(
                error
                    .to_string()
                    .contains("could not join the others at 127.0.0.1:"),
                "{error}"
            );
        },
    );
}

#[test]
fn a_bad_variable_is_named() {
    on_processes(
        1,
        |_| false,
        || {
            let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
            let taken = listener.local_addr().unwrap().port().to_string();
            // SAFETY: this process runs one test, and has started no thread that reads the environment.
            let set = |name: &str, value: &str| unsafe { std::env::set_var(name, value) };
            for (name, value, cause) in [
                (
                    "RANK",
                    "",
                    "RANK is not set; start the program with `torchrun",
                ),
                ("RANK", "1", "must be below WORLD_SIZE"),
                ("WORLD_SIZE", "0", "WORLD_SIZE cannot be `0`"),
                ("MASTER_ADDR", " ", "MASTER_ADDR is not set"),
                ("MASTER_PORT", "70000", "MASTER_PORT cannot be `70000`"),
                ("MASTER_PORT", &taken, "rank 0 cannot listen on 127.0.0.1:"),
            ] {
                let before = std::env::var(name).unwrap();
                set(name, value);
                let error = ProcessGroup::gloo(PATIENT).unwrap_err().to_string();
                assert!(error.contains(cause), "{error}");
                set(name, &before);
            }
            set("MASTER_ADDR", "localhost\n");
            assert!(ProcessGroup::gloo(Duration::ZERO).is_err());
            assert_eq!(ProcessGroup::gloo(Duration::MAX).unwrap().size(), 1);
        },
    );
}
