//! The example that splits a transformer over processes.

use crate::support::{BUILT, fail, succeed};

#[test]
fn two_processes_hold_half_as_much_with_the_same_gradients() {
    let example = || BUILT.program("tensor_parallel").unwrap();
    let printed = succeed(example().env_remove("RANK"));
    assert!(printed.contains("Gradients are identical"));
    let [plain, checkpointed, distributed] = ["plain", "checkpointed", "distributed"].map(|run| {
        let row = printed.lines().find(|line| line.starts_with(run)).unwrap();
        Vec::from_iter(
            row.split_whitespace()
                .filter_map(|it| it.parse::<f64>().ok()),
        )
    });
    let [held, peak] = [0, 1];
    assert!(distributed[held] < 0.6 * checkpointed[held]);
    assert!(distributed[peak] < checkpointed[peak] && checkpointed[peak] < plain[peak]);

    let refusal = fail(example().env_remove("RANK").arg("--ranks=5"));
    assert!(refusal.contains("5 ranks cannot share 12 heads"));
}
