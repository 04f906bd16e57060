//! Offload to disk, on the CPU. The simulated device's tests cover streams and pinned memory.

use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use tch::Tensor;
use tch_checkpoint::memory::Meter;
use tch_checkpoint::{Group, Keep, Offload, Policy, checkpoint, checkpoint_with};

use crate::support::*;

const ROWS: i64 = 512;
const BOUNDARY: usize = (ROWS * WIDTH * 4) as usize;
const DEPTH: usize = 12;

fn disk() -> Policy {
    Policy::new().offload(Offload::Disk)
}

fn chain(policy: &Policy, x: &Tensor, block: impl Fn(&Tensor) -> Tensor) -> Tensor {
    (0..DEPTH).fold(x * 1.0, |hidden, _| {
        checkpoint_with(policy, || block(&hidden))
    })
}

fn train(policy: &Policy, block: impl Fn(&Tensor, &Tensor) -> Tensor) -> Vec<Tensor> {
    let (x, w) = (leaf(&[ROWS, WIDTH]), weight());
    backward(&chain(policy, &x, |hidden| block(hidden, &w)), &[&x, &w])
}

fn offloaded(run: &Run) -> usize {
    run.report
        .sites
        .iter()
        .map(|site| site.offloaded_bytes)
        .sum()
}

#[test]
fn boundaries_go_to_disk() {
    let held = assert_same(|| train(&Policy::new(), layer)).held;
    let run = assert_same(|| train(&disk(), layer));
    // The last input is still in use when the last region ends.
    assert_eq!(offloaded(&run), (DEPTH - 1) * BOUNDARY);
    assert!(run.held <= held - (DEPTH - 1) * BOUNDARY);
    assert!(run.report.sites[0].held_bytes < 2 * BOUNDARY);
}

#[test]
fn kept_results_groups_and_masks_go_too() {
    let kept = assert_same(|| train(&disk().keep(Keep::Matmul), layer));
    assert_eq!(offloaded(&kept), (2 * DEPTH - 1) * BOUNDARY);
    let grouped = assert_same(|| train(&disk().group(Group::Layers(3)), layer));
    assert_eq!(offloaded(&grouped), DEPTH / 3 * BOUNDARY);

    let wide_dropout = |x: &Tensor, _: &Tensor| {
        x.repeat([8, 1])
            .dropout(0.5, true)
            .sin()
            .view([8, ROWS, WIDTH])
            .mean_dim(0, false, None)
    };
    let masked = assert_same(|| train(&disk(), wide_dropout));
    assert_eq!(
        offloaded(&masked),
        (DEPTH - 1) * BOUNDARY + DEPTH * BOUNDARY / 4
    );
}

#[test]
fn views_of_one_storage_move_once_and_parameters_stay() {
    let run = assert_same(|| {
        let (x, frozen) = (leaf(&[ROWS, WIDTH]), Tensor::randn([ROWS, WIDTH], FLOAT));
        let trained = leaf(&[ROWS, WIDTH]);
        let output = chain(&disk(), &x, |hidden| {
            let halves = hidden.chunk(2, 1);
            work(&(Tensor::cat(&[halves[1].sin(), halves[0].cos()], 1) * &frozen * &trained))
        });
        backward(&output, &[&x, &trained])
    });
    assert_eq!(offloaded(&run), (DEPTH - 1) * BOUNDARY);
}

#[test]
fn small_tensors_stay() {
    let run = assert_same(|| {
        let x = input();
        backward(&chain(&disk(), &x, work), &[&x])
    });
    assert_eq!(offloaded(&run), 0);
}

#[test]
fn an_input_that_the_region_changes_in_place_moves_in_both_states() {
    let run = assert_same(|| {
        train(&disk(), |x, w| {
            let before = work(&(x + 1.0));
            before + layer(&x.shallow_clone().g_mul_scalar_(0.5), w)
        })
    });
    assert!(offloaded(&run) >= (2 * DEPTH - 2) * BOUNDARY);
}

#[test]
fn a_swapped_part_replays_nothing_while_the_rest_does() {
    let swap = disk().keep(Keep::All);
    let run = assert_same(|| {
        train(&Policy::new(), |x, w| {
            let attended = checkpoint_with(&swap, || x.matmul(w).softmax(-1, None).tanh() * 2.0);
            work(&(x + attended))
        })
    });
    let [outer, swapped] = &run.report.sites[..] else {
        panic!("{}", run.report);
    };
    assert!(outer.replayed_operators > 0);
    assert_eq!(swapped.replayed_operators, 0);
    assert_eq!(swapped.offloaded_bytes, swapped.saved_bytes - BOUNDARY);
}

#[test]
fn a_second_backward_works_and_fetched_bytes_do_not_stay() {
    assert_same(|| {
        let (x, w) = (leaf(&[ROWS, WIDTH]), weight());
        let loss = total(&chain(&disk(), &x, |hidden| layer(hidden, &w)));
        forward_is_done();
        let meter = Meter::start(tch::Device::Cpu);
        let gradients = [(); 2].map(|()| Tensor::run_backward(&[&loss], &[&w], true, false));
        assert!(meter.held() < BOUNDARY, "{} bytes stayed", meter.held());
        gradients.into_iter().flatten().collect()
    });
}

#[test]
fn the_peak_does_not_grow_with_depth() {
    let _alone = alone();
    let peak = |policy: Policy, depth: usize| {
        let x = leaf(&[ROWS, WIDTH]);
        let meter = Meter::start(tch::Device::Cpu);
        let output = (0..depth).fold(&x * 1.0, |x, _| checkpoint_with(&policy, || work(&x)));
        total(&output).backward();
        meter.peak()
    };
    assert!(peak(disk(), 48) <= peak(disk(), 6) + BOUNDARY);
    assert!(peak(disk(), 48) * 100 <= peak(Policy::new(), 48) * 60);
}

#[test]
fn one_swapped_region_around_a_u_net_has_a_lower_peak_and_a_true_report() {
    let (plain, runs) = compare(|| {
        let (x, down, up) = (leaf(&[ROWS, WIDTH]), weight(), leaf(&[2 * WIDTH, WIDTH]));
        model_is_built();
        let y = checkpoint_with(&disk().keep(Keep::All), || {
            let (mut hidden, mut skips) = (&x * 1.0, Vec::new());
            for _ in 0..6 {
                hidden = work(&hidden.matmul(&down));
                skips.push(hidden.shallow_clone());
            }
            while let Some(skip) = skips.pop() {
                hidden = work(&Tensor::cat(&[hidden, skip], 1).matmul(&up));
            }
            hidden
        });
        backward_from_sum(y, &[&x, &down, &up])
    });
    for run in runs {
        assert!(
            run.peak < plain.peak,
            "a peak of {}, and plain {}",
            run.peak,
            plain.peak
        );
        // A few copies may still be under way when the meter is read.
        assert!(
            run.held.abs_diff(run.reported()) <= 4 * BOUNDARY,
            "the meter says {}, and the report {}",
            run.held,
            run.reported()
        );
        assert_eq!(run.reported() + offloaded(&run) + LOSS_BYTES, plain.held);
    }
}

#[test]
fn host_offload_on_the_cpu_says_that_it_moves_nothing() {
    let run = assert_same(|| train(&Policy::new().offload(Offload::Host), layer));
    assert_eq!(offloaded(&run), 0);
    let [warning] = &run.report.warnings[..] else {
        panic!("{}", run.report);
    };
    assert!(warning.contains("on the CPU already; use `offload = \"disk\"`"));
}

/// The spill folder, in a process that runs only this test under the shell's `limits`. In the
/// test's first process, it starts that one and returns nothing.
fn in_own_process(limits: &str, subfolder: &str) -> Option<PathBuf> {
    if env::var_os("IS_OFFLOAD_TEST_CHILD").is_some() {
        return env::var_os("TCH_CHECKPOINT_SPILL_DIR").map(PathBuf::from);
    }
    let folder = tempfile::tempdir().unwrap();
    let output = Command::new("sh")
        .args(["-c", &format!("{limits} exec \"$0\" --exact \"$1\"")])
        .arg(env::current_exe().unwrap())
        .arg(std::thread::current().name().unwrap())
        .env("IS_OFFLOAD_TEST_CHILD", "1")
        .env("TCH_CHECKPOINT_SPILL_DIR", folder.path().join(subfolder))
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(printed.contains("ok. 1 passed"), "{printed}");
    None
}

fn spilled_forward() -> Tensor {
    chain(&disk(), &leaf(&[ROWS, WIDTH]), work)
}

#[test]
fn a_missing_folder_is_an_error_and_the_next_step_works() {
    let Some(folder) = in_own_process("", "missing") else {
        return;
    };
    let error = backward_error(&spilled_forward());
    assert!(
        error.contains(&format!("cannot offload to {}", folder.display())),
        "{error}"
    );
    fs::create_dir(folder).unwrap();
    assert_same(|| train(&disk(), layer));
}

#[test]
fn a_disk_without_room_is_an_error() {
    if in_own_process("trap '' XFSZ; ulimit -f 256;", "").is_some() {
        let error = backward_error(&spilled_forward());
        assert!(error.contains("make room there"), "{error}");
    }
}

/// This process's open files in a folder.
fn open_files(folder: &Path) -> Vec<PathBuf> {
    let descriptors = fs::read_dir("/proc/self/fd")
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let is_in_folder = |link: &PathBuf| fs::read_link(link).is_ok_and(|to| to.starts_with(folder));
    descriptors.filter(is_in_folder).collect()
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "finds the file through /proc")]
fn a_damaged_spill_is_an_error() {
    let Some(folder) = in_own_process("", "") else {
        return;
    };
    let damages: [fn(&fs::File) -> std::io::Result<()>; 2] = [
        |file| file.write_all_at(b"damage", 100),
        |file| file.set_len(100),
    ];
    for damage in damages {
        let output = spilled_forward();
        let file = fs::File::options()
            .write(true)
            .open(&open_files(&folder)[0]);
        damage(&file.unwrap()).unwrap();
        let error = backward_error(&output);
        assert!(error.contains("is damaged"), "{error}");
    }
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "finds the file through /proc")]
fn a_spill_is_private_has_no_name_and_goes_with_the_graph() {
    let Some(folder) = in_own_process("", "") else {
        return;
    };
    let output = checkpoint(spilled_forward);
    let [file] = &open_files(&folder)[..] else {
        panic!("one file should be open");
    };
    assert_eq!(
        fs::metadata(file).unwrap().permissions().mode() & 0o777,
        0o600
    );
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    drop(output);
    assert_eq!(open_files(&folder), [] as [PathBuf; 0]);
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "finds the file through /proc")]
fn a_spill_that_outlives_its_neighbours_keeps_only_its_own_bytes() {
    let Some(folder) = in_own_process("", "") else {
        return;
    };
    let on_disk = || {
        let files = open_files(&folder).into_iter();
        files
            .map(|file| 512 * fs::metadata(file).unwrap().blocks() as usize)
            .sum::<usize>()
    };
    assert_same(|| {
        let before: Vec<_> = (0..4).map(|_| spilled_forward()).collect();
        let x = leaf(&[ROWS, WIDTH]);
        let survivor = chain(&disk(), &x, work);
        let after: Vec<_> = (0..4).map(|_| spilled_forward()).collect();
        drop((before, after));
        assert!(
            on_disk() <= 2 * DEPTH * BOUNDARY,
            "{} bytes are on disk",
            on_disk()
        );
        backward_from_sum(survivor, &[&x])
    });
}
