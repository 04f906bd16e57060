//! Runs a program plain and checkpointed, and compares the two.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tch::{Device, Kind, Tensor, nn};
use tch_checkpoint::__private::Site;
use tch_checkpoint::memory::Meter;
use tch_checkpoint::{Config, Mode, Policy, Report, last_step, set_mode};

pub(crate) use crate::releases::{cpu_autocast, is_computable, to_dense};

pub(crate) const FLOAT: (Kind, Device) = (Kind::Float, Device::Cpu);
pub(crate) const WIDTH: i64 = 32;
/// The size of an [`input`].
pub(crate) const BOUNDARY: usize = 64 * WIDTH as usize * 4;
pub(crate) const LOSS_BYTES: usize = 4;

pub(crate) struct Alone(#[expect(dead_code)] MutexGuard<'static, ()>);

impl Drop for Alone {
    /// A failed backward leaves tensors in its thread's queue until the next. Freed when the thread
    /// ends, they would upset another test's figures.
    fn drop(&mut self) {
        let leaf = Tensor::from(1.0).set_requires_grad(true);
        leaf.f_backward().ok();
    }
}

/// The generator, the allocator's figures and the mode belong to the process.
pub(crate) fn alone() -> Alone {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    set_mode(Mode::On);
    // With tensors this small, a second thread only spins.
    tch::set_num_threads(1);
    tch::manual_seed(7);
    Alone(turn)
}

/// A path for `function` that no other site has. A site remembers its checks, plans and warnings.
pub(crate) fn fresh_path(function: &str) -> &'static str {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    let number = COUNT.fetch_add(1, Ordering::Relaxed);
    format!("app{number}::{function}::here").leak()
}

/// A site that has yet to have its first step.
#[track_caller]
pub(crate) fn fresh_site(policy: Policy) -> Site {
    let entries = policy.entries();
    let options = entries.map(|(option, value)| (option.name(), &*value.leak()));
    Site::new(fresh_path("forward"), "", Vec::from_iter(options).leak())
}

/// Like `checkpoint_with`, at a given site.
pub(crate) fn region<T>(site: Site, body: impl FnOnce() -> T) -> T {
    site.whole().begin().end(body())
}

pub(crate) fn leaf(sizes: &[i64]) -> Tensor {
    (Tensor::randn(sizes, FLOAT) * 0.3).set_requires_grad(true)
}

pub(crate) fn input() -> Tensor {
    leaf(&[64, WIDTH])
}

pub(crate) fn weight() -> Tensor {
    leaf(&[WIDTH, WIDTH])
}

/// A few operators whose inputs autograd saves.
pub(crate) fn work(x: &Tensor) -> Tensor {
    (x * 1.5).sin().gelu("none").cos() * 0.5
}

pub(crate) fn layer(x: &Tensor, weight: &Tensor) -> Tensor {
    x + work(&x.matmul(weight)).dropout(0.2, true)
}

pub(crate) fn total(output: &Tensor) -> Tensor {
    let weights = Tensor::linspace(0.5, 1.5, output.numel() as i64, FLOAT);
    (output.flatten(0, -1) * weights).sum(Kind::Float)
}

thread_local! {
    /// The meter of the run under way, and what it showed when backward first began.
    static METER: RefCell<Option<Meter>> = const { RefCell::new(None) };
    static HELD: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Leaves what is allocated so far out of the bytes held.
pub(crate) fn model_is_built() {
    METER.set(Some(Meter::start(Device::Cpu)));
}

/// Notes what forward left allocated.
pub(crate) fn forward_is_done() {
    let held = METER.with_borrow(|meter| meter.as_ref().map(Meter::held));
    HELD.set(HELD.get().or(held));
}

/// Runs backward from `output`, and returns it with the gradients of `leaves`.
pub(crate) fn backward(output: &Tensor, leaves: &[&Tensor]) -> Vec<Tensor> {
    let loss = total(output);
    forward_is_done();
    loss.backward();
    let gradients = leaves.iter().map(|leaf| leaf.grad());
    gradients.chain([output.detach()]).collect()
}

/// Like [`backward`], but nothing outside the regions holds more than the loss.
pub(crate) fn backward_from_sum(output: Tensor, leaves: &[&Tensor]) -> Vec<Tensor> {
    let loss = output.sum(Kind::Float);
    drop(output);
    forward_is_done();
    loss.backward();
    let gradients = leaves.iter().map(|leaf| leaf.grad());
    gradients.chain([loss.detach()]).collect()
}

/// Every variable, trainable or not, and each gradient.
pub(crate) fn state(store: &nn::VarStore) -> Vec<Tensor> {
    let mut variables: Vec<_> = store.variables().into_iter().collect();
    variables.sort_by(|one, other| one.0.cmp(&other.0));
    variables
        .into_iter()
        .flat_map(|(_, variable)| [variable.grad(), variable.detach()])
        .collect()
}

/// A tensor's shape and bytes, so that NaNs and signed zeros compare exactly.
pub(crate) fn bits(tensor: &Tensor) -> Option<(Vec<i64>, Vec<u8>)> {
    tensor.defined().then(|| {
        let dense = to_dense(&tensor.detach())
            .resolve_conj()
            .resolve_neg()
            .contiguous();
        let mut bytes = vec![0; dense.numel() * dense.kind().elt_size_in_bytes()];
        if !bytes.is_empty() {
            dense.copy_data_u8(&mut bytes, dense.numel());
        }
        (dense.size(), bytes)
    })
}

pub(crate) struct Run {
    pub(crate) results: Vec<Option<(Vec<i64>, Vec<u8>)>>,
    pub(crate) held: usize,
    pub(crate) peak: usize,
    pub(crate) report: Report,
}

impl Run {
    /// Runs a seeded program. Its results end with the next random numbers.
    pub(crate) fn of(program: impl FnOnce() -> Vec<Tensor>) -> Self {
        tch::manual_seed(7);
        HELD.set(None);
        model_is_built();
        let mut results = program();
        let peak = METER.take().unwrap().peak();
        results.push(Tensor::randn([3], FLOAT));
        let held = HELD
            .get()
            .expect("the program says when its forward is done");
        Self {
            results: results.iter().map(bits).collect(),
            held,
            peak,
            report: last_step(),
        }
    }

    pub(crate) fn plain(program: impl FnOnce() -> Vec<Tensor>) -> Self {
        Config::off().scope(|| Self::of(program)).unwrap()
    }

    pub(crate) fn replayed(&self) -> usize {
        self.report
            .sites
            .iter()
            .map(|site| site.replayed_operators)
            .sum()
    }

    /// The bytes held, by the report's account.
    pub(crate) fn reported(&self) -> usize {
        self.report.sites.iter().map(|site| site.held_bytes).sum()
    }

    pub(crate) fn warnings_with(&self, phrase: &str) -> Vec<&str> {
        let warnings = self.report.warnings.iter().map(String::as_str);
        warnings.filter(|text| text.contains(phrase)).collect()
    }

    pub(crate) fn replays_of(&self, operator: &str) -> usize {
        self.report
            .sites
            .iter()
            .filter_map(|site| site.replayed_by_name.get(operator))
            .sum()
    }

    #[track_caller]
    pub(crate) fn assert_equals(&self, plain: &Self) {
        assert_eq!(self.results.len(), plain.results.len());
        let difference = self
            .results
            .iter()
            .zip(&plain.results)
            .position(|(one, other)| one != other);
        assert_eq!(difference, None, "this result differs from the plain run's");
    }
}

/// The plain run, and a first, a verified and a later step, each of which must equal it.
#[track_caller]
pub(crate) fn compare(program: impl Fn() -> Vec<Tensor>) -> (Run, [Run; 3]) {
    let _alone = alone();
    let plain = Run::plain(&program);
    let runs = [Mode::On, Mode::Verify, Mode::On].map(|mode| {
        set_mode(mode);
        Run::of(&program)
    });
    for run in &runs {
        run.assert_equals(&plain);
    }
    (plain, runs)
}

/// Like [`compare`], and each step must also replay and free memory. Returns the last of them.
#[track_caller]
pub(crate) fn assert_same(program: impl Fn() -> Vec<Tensor>) -> Run {
    let (plain, runs) = compare(program);
    for run in &runs {
        assert!(run.replayed() > 0, "nothing was replayed");
        assert!(
            run.held < plain.held,
            "held {} bytes, and the plain run {}",
            run.held,
            plain.held
        );
    }
    let [.., last] = runs;
    last
}

/// The first line of the error that backward returns.
pub(crate) fn backward_error(output: &Tensor) -> String {
    try_backward(&total(output)).expect_err("backward should fail")
}

pub(crate) fn try_backward(loss: &Tensor) -> Result<(), String> {
    let first_line = |error: tch::TchError| error.to_string().lines().next().unwrap().to_owned();
    loss.f_backward().map_err(first_line)
}

/// Adds one to a float tensor's first element, behind libtorch's back.
pub(crate) fn write_through_pointer(tensor: &Tensor) {
    add_through_pointer(tensor, 1.0);
}

pub(crate) fn add_through_pointer(tensor: &Tensor, amount: f32) {
    assert!(tensor.kind() == Kind::Float && tensor.numel() > 0);
    // SAFETY: the tensor has a first element of this type, and nothing else is using it.
    unsafe { *tensor.data_ptr().cast::<f32>() += amount };
}

/// Numbers that another thread draws from the shared generator, as a data loader does.
pub(crate) fn drawn_by_another_thread(sizes: [i64; 2]) -> Tensor {
    std::thread::spawn(move || Tensor::rand(sizes, FLOAT))
        .join()
        .unwrap()
}
