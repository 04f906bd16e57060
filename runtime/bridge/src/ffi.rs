//! The declarations that Rust and C++ share. A function that may throw returns a `Result`.
//!
//! After a change here, run `cargo xtask bridge`.

use crate::allocator::{give_block, is_counting, note_allocation, take_block};
use crate::observer::{
    BoxedBackward, BoxedKernel, BoxedSaved, begin_backward, end_backward, is_packing,
    is_transparent, new_kernel, observe_call, observe_set_data, observe_write, pack, sees_writes,
    stays_on_thread, unpack,
};
use crate::out_of_memory::{after_failed_cpu_allocation, explain_failed_backward};
use crate::passes::{RunningPass, add_root, list_pass};
use crate::rerun::{BoxedRerun, release_rerun, rerun_refusal, run_rerun};

pub use shared::*;

// The visibility and the lints of generated items are cxx's.
#[allow(unreachable_pub, clippy::missing_safety_doc)]
#[cxx::bridge(namespace = "tch_checkpoint")]
mod shared {
    /// A device of any backend, including those that `tch` cannot name.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    struct Device {
        /// Its `c10::DeviceType`.
        kind: i8,
        /// Its number among the devices of that type; -1 for the CPU.
        index: i8,
    }

    /// A queue of work on a device.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    struct Stream {
        /// The device that runs it.
        device: Device,
        /// The backend's name for it.
        id: i64,
    }

    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    struct Header {
        keys: u64,
        offset: i64,
        dtype: i8,
        item_size: u8,
        requires_grad: bool,
        is_wrapped_number: bool,
        device: Device,
    }

    /// What an operator declares about itself.
    struct Schema {
        /// Its name with its namespace, and without its overload.
        name: String,
        /// Its arguments, in order.
        arguments: Vec<Argument>,
        /// Whether it returns a tensor that is declared to alias no argument.
        returns_new_tensors: bool,
        /// Whether it draws random numbers.
        is_seeded: bool,
        /// Whether it changes a tensor's shape or storage in place, and none of its values.
        is_inplace_view: bool,
        /// Whether autograd splits it into other operators.
        is_composite: bool,
        /// Whether each element of its result comes from the operands' elements at that place.
        is_pointwise: bool,
    }

    /// What an operator declares about one argument.
    struct Argument {
        /// Its name.
        name: String,
        /// Whether the operator writes to it.
        is_written: bool,
        /// Whether it is an `out=` argument.
        is_out: bool,
    }

    /// Bytes that an allocator has handed out.
    #[derive(Clone, Copy, Debug, Default)]
    struct Usage {
        /// Now.
        current: usize,
        /// At most, since the peak was last reset.
        peak: usize,
        /// What an accelerator's allocator has taken from the device, free blocks included.
        reserved: usize,
        /// All that an accelerator's allocator has ever had back.
        freed: usize,
        /// How often it had to return its free blocks to get a new one, for which the host waits.
        retries: usize,
    }

    /// An accelerator's memory, as its driver sees it.
    #[derive(Clone, Copy, Debug)]
    struct DeviceMemory {
        /// What no process has taken.
        free: usize,
        /// All of it.
        total: usize,
    }

    /// A tensor that may be one of a model's weights.
    #[derive(Clone, Copy, Debug)]
    struct Weight {
        /// The size of its elements, or zero if the tensor is gone.
        bytes: usize,
        /// Where it lives.
        device: Device,
        /// Whether it needs a gradient.
        is_trained: bool,
        /// Whether it has one now.
        has_gradient: bool,
    }

    // SAFETY: these match cpp/tensor.h. None throws on the dense tensors and non-null handles that
    // the wrappers in this crate pass, and those wrappers check every offset and layout.
    unsafe extern "C++" {
        include!("cpp/tensor.h");

        /// A tensor that libtorch lends for the length of a call.
        type RawTensor;
        type Storage = crate::storage::Storage;
        type WeakTensor = crate::tensor::WeakTensor;
        type WeakStorage = crate::storage::WeakStorage;
        type Version = crate::storage::Version;

        #[cxx_name = "copy_handle"]
        fn copy_storage(handle: &Storage) -> Storage;
        #[cxx_name = "copy_handle"]
        fn copy_weak_storage(handle: &WeakStorage) -> WeakStorage;
        #[cxx_name = "copy_handle"]
        fn copy_weak_tensor(handle: &WeakTensor) -> WeakTensor;
        #[cxx_name = "copy_handle"]
        fn copy_version(handle: &Version) -> Version;
        #[cxx_name = "destroy_handle"]
        unsafe fn destroy_storage(handle: &mut Storage);
        #[cxx_name = "destroy_handle"]
        unsafe fn destroy_weak_storage(handle: &mut WeakStorage);
        #[cxx_name = "destroy_handle"]
        unsafe fn destroy_weak_tensor(handle: &mut WeakTensor);
        #[cxx_name = "destroy_handle"]
        unsafe fn destroy_version(handle: &mut Version);

        fn is_dense(tensor: &RawTensor) -> bool;
        fn is_nested(tensor: &RawTensor) -> bool;
        fn is_quantized(tensor: &RawTensor) -> bool;
        fn has_weak_handle(tensor: &RawTensor) -> bool;
        fn is_parameter(tensor: &RawTensor) -> bool;
        fn has_history(tensor: &RawTensor) -> bool;
        fn tensor_device(tensor: &RawTensor) -> Device;
        fn header(tensor: &RawTensor) -> Header;
        fn sizes(tensor: &RawTensor) -> &[i64];
        fn strides(tensor: &RawTensor) -> &[i64];
        fn storage_id(tensor: &RawTensor) -> usize;
        fn storage_of(tensor: &RawTensor) -> Storage;
        fn version_of(tensor: &RawTensor) -> Version;
        fn without_history(tensor: &RawTensor) -> Result<*mut RawTensor>;
        fn new_view(storage: &Storage, header: &Header, dims: &[i64]) -> Result<*mut RawTensor>;
        fn new_byte_view(storage: &Storage) -> Result<*mut RawTensor>;
        fn share_version(tensor: &RawTensor, version: &Version) -> Result<()>;

        fn allocate(device: Device, bytes: usize) -> Result<Storage>;
        fn zero_bytes(storage: &Storage) -> Result<()>;
        fn storage_bytes(storage: &Storage) -> usize;
        fn storage_device(storage: &Storage) -> Device;
        fn is_unique(storage: &Storage) -> bool;
        fn read_bytes(storage: &Storage, offset: usize, target: &mut [u8]);
        fn write_bytes(storage: &mut Storage, offset: usize, source: &[u8]);
        fn downgrade(storage: &Storage) -> WeakStorage;
        fn upgrade(storage: &WeakStorage) -> Storage;
        fn downgrade_tensor(tensor: &RawTensor) -> WeakTensor;
        fn downgrade_base(tensor: &RawTensor) -> WeakTensor;
        fn weight_of(tensor: &WeakTensor) -> Weight;
        fn upgrade_tensor(tensor: &WeakTensor) -> *mut RawTensor;
        fn current_version(version: &Version) -> u32;
        fn advance_version(version: &Version);
        fn can_take_bytes() -> bool;
        fn take_bytes(storage: &Storage, message: &str) -> Result<Storage>;
        fn put_bytes_back(storage: &Storage, bytes: &Storage) -> Result<()>;
    }

    // SAFETY: these match cpp/device.h and cpp/allocator.h, and libtorch checks their arguments.
    unsafe extern "C++" {
        include!("cpp/allocator.h");
        include!("cpp/device.h");

        type Event;

        fn current_stream(device: Device) -> Result<Stream>;
        fn exchange_stream(stream: Stream) -> Result<Stream>;
        fn spare_stream(device: Device) -> Result<Stream>;
        fn record_stream(storage: &Storage, stream: Stream) -> Result<()>;
        fn record_event(stream: Stream, is_timed: bool) -> Result<UniquePtr<Event>>;
        fn milliseconds_between(start: &Event, end: &Event) -> Result<f64>;
        fn wait_for_event(waiter: Stream, event: &Event) -> Result<()>;
        fn synchronize_event(event: &Event) -> Result<()>;
        fn is_reached(event: &Event) -> Result<bool>;
        fn allocate_pinned(device: Device, bytes: usize) -> Result<Storage>;
        fn queue_copy(target: &RawTensor, source: &RawTensor) -> Result<()>;
        fn random_state(device: Device) -> Result<Vec<u8>>;
        fn set_random_state(device: Device, state: &[u8]) -> Result<()>;
        fn is_freshly_seeded(device: Device) -> Result<bool>;
        fn benchmarks_convolutions() -> bool;
        fn load_library_beside_libtorch(name: &str) -> Result<bool>;

        fn count_cpu_allocations();
        fn device_usage(device: Device) -> Result<Usage>;
        fn device_memory(device: Device) -> Result<DeviceMemory>;
        fn allocator_settings() -> Result<String>;
        fn set_allocator_settings(settings: &str) -> Result<()>;
        fn empty_device_cache(device: Device) -> Result<()>;
        fn reset_device_peak(device: Device) -> Result<()>;
        fn can_unpin() -> bool;
        fn empty_pinned_cache(device: Device) -> Result<()>;
    }

    // SAFETY: these match cpp/call.h. The wrappers in call.rs check every index, run a call again
    // only after rewinding it, and read its arguments only before a run.
    unsafe extern "C++" {
        include!("cpp/call.h");

        type Call;
        type Captured;
        type Generator;
        type Replay;

        fn operand_count(self: &Call) -> usize;
        fn operand(self: &Call, index: usize) -> &RawTensor;
        fn operand_argument(self: &Call, index: usize) -> usize;
        fn operand_element(self: &Call, index: usize) -> i32;
        fn result_count(self: &Call) -> usize;
        fn result(self: &Call, index: usize) -> &RawTensor;
        fn is_capturable(self: &Call) -> bool;
        fn number_argument(self: &Call, index: usize) -> Result<f64>;
        fn numbers_argument(self: &Call, index: usize) -> Result<Vec<f64>>;
        fn hash_of_numbers(self: &Call) -> usize;
        fn device(self: &Call) -> Result<Device>;
        fn result_bytes_on_meta(self: &Call) -> Result<usize>;
        fn capture(self: &Call) -> UniquePtr<Captured>;
        fn run(self: Pin<&mut Call>) -> bool;
        fn run_on_private_generator(
            self: Pin<&mut Call>,
            argument: usize,
        ) -> Result<UniquePtr<Generator>>;
        fn draw_from(self: Pin<&mut Call>, argument: usize, generator: &Generator) -> Result<()>;
        fn has_failed(self: &Call) -> bool;
        fn look_inside(self: Pin<&mut Call>);
        fn zero_allocations(self: Pin<&mut Call>);
        fn out_of_memory_message(self: &Call) -> String;
        fn prepare_rewind(self: Pin<&mut Call>) -> Result<()>;
        fn rewind(self: Pin<&mut Call>) -> Result<()>;

        fn new_replay() -> UniquePtr<Replay>;
        fn begin(self: Pin<&mut Replay>, call: &Captured);
        fn bind(
            self: Pin<&mut Replay>,
            call: &Captured,
            operand: usize,
            storage: &Storage,
            header: &Header,
            dims: &[i64],
        ) -> Result<()>;
        fn draw_from(self: Pin<&mut Replay>, argument: usize, generator: &Generator) -> Result<()>;
        fn run(self: Pin<&mut Replay>, call: &Captured) -> Result<()>;
        fn clear(self: Pin<&mut Replay>);
        fn result_count(self: &Replay) -> usize;
        fn result(self: &Replay, index: usize) -> &RawTensor;
    }

    // SAFETY: these match their headers, and touch only thread-local or locked state.
    unsafe extern "C++" {
        include!("cpp/dispatch.h");
        include!("cpp/engine.h");
        include!("cpp/rerun.h");

        fn schemas() -> Vec<Schema>;
        fn register_new_operators() -> Result<()>;
        fn set_observing(observing: bool);
        fn hide_operators() -> u64;
        fn restore_hidden(excluded: u64);
        fn install_engine() -> bool;
        fn is_grad_enabled() -> bool;
        fn current_node_name() -> String;
        fn is_result_of_newest_node(tensor: &RawTensor) -> bool;
        fn current_backward_id() -> i64;

        type TensorList;
        type ThreadState;
        type ThreadStateGuard;

        fn new_tensor_list() -> UniquePtr<TensorList>;
        fn push(self: Pin<&mut TensorList>, tensor: &RawTensor);
        fn size(self: &TensorList) -> usize;
        fn at(self: &TensorList, index: usize) -> &RawTensor;
        fn capture_thread_state() -> UniquePtr<ThreadState>;
        fn enter_thread_state(state: &ThreadState) -> Result<UniquePtr<ThreadStateGuard>>;
        fn attach_rerun(
            rerun: Box<BoxedRerun>,
            inputs: &TensorList,
            outputs: &TensorList,
        ) -> Result<()>;
        fn backward_from(outputs: &TensorList, gradients: &TensorList) -> Result<()>;
    }

    // SAFETY: these match cpp/edge.h. The wrappers in edge.rs pass only edges that lead to a node,
    // check every index, and change an edge only while passes.rs shows that nothing else reads it.
    unsafe extern "C++" {
        include!("cpp/edge.h");

        type Edge;

        fn next_node_number() -> u64;
        fn gradient_edge(tensor: &RawTensor) -> Result<UniquePtr<Edge>>;
        fn node_id(edge: &Edge) -> usize;
        fn input_number(edge: &Edge) -> u32;
        fn is_made_since(edge: &Edge, number: u64) -> bool;
        fn takes_fp16(edge: &Edge) -> bool;
        fn refuses_selection(edge: &Edge) -> bool;
        fn leaf_of(edge: &Edge) -> *mut RawTensor;
        fn next_count(edge: &Edge) -> usize;
        fn next_edge(edge: &Edge, index: usize) -> UniquePtr<Edge>;
        fn set_next_edge(edge: &Edge, index: usize, next: &Edge);
        fn cut_next_edge(edge: &Edge, index: usize);
        fn gradient_example(edge: &Edge) -> Result<*mut RawTensor>;
        fn lead_to(tensor: &RawTensor, edge: &Edge) -> Result<()>;
        fn gradients_of(
            output: &RawTensor,
            gradient: &RawTensor,
            inputs: &TensorList,
            creates_graph: bool,
        ) -> Result<UniquePtr<TensorList>>;
        fn keeps_graph() -> bool;
        fn exchange_autocast_cache(enabled: bool) -> bool;
    }

    // cxx aborts the process on a panic. So each of these that calls other code catches it, and
    // what a box owns is `Contained`, since C++ drops it.
    extern "Rust" {
        type BoxedKernel;
        type BoxedSaved;
        type BoxedBackward;
        type BoxedRerun;
        type RunningPass;

        fn new_kernel(schema: Schema) -> Result<Box<BoxedKernel>>;
        fn is_transparent(kernel: &BoxedKernel) -> bool;
        fn observe_call(kernel: &BoxedKernel, call: Pin<&mut Call>) -> Result<()>;
        fn sees_writes(kernel: &BoxedKernel) -> bool;
        fn observe_write(kernel: &BoxedKernel, call: Pin<&mut Call>) -> Result<()>;
        fn observe_set_data(tensor: &RawTensor) -> Result<()>;
        fn is_packing() -> Result<bool>;
        fn pack(tensor: &RawTensor) -> Result<Box<BoxedSaved>>;
        fn unpack(saved: &BoxedSaved) -> Result<*mut RawTensor>;
        fn begin_backward(pass: &RunningPass, creates_graph: bool) -> Result<Box<BoxedBackward>>;
        fn stays_on_thread(backward: &BoxedBackward) -> bool;
        fn end_backward(backward: Box<BoxedBackward>, id: i64, succeeded: bool) -> Result<()>;
        fn list_pass() -> Box<RunningPass>;
        fn add_root(pass: &RunningPass, root: UniquePtr<Edge>);
        fn run_rerun(
            rerun: &BoxedRerun,
            gradients: &TensorList,
            results: Pin<&mut TensorList>,
        ) -> Result<()>;
        fn release_rerun(rerun: &BoxedRerun);
        fn rerun_refusal(rerun: &BoxedRerun) -> String;
        fn is_counting() -> bool;
        fn note_allocation(address: usize, bytes: usize);
        fn take_block(bytes: usize) -> usize;
        fn give_block(address: usize) -> bool;
        fn after_failed_cpu_allocation(message: &str, attempts: usize) -> Result<()>;
        fn explain_failed_backward(message: &str) -> String;
    }
}
