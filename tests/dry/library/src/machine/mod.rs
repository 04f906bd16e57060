//! The state of the two devices.

#![forbid(unsafe_code)]

mod clock;
mod memory;

use std::cell::Cell;
use std::mem;
use std::sync::{LazyLock, Mutex, MutexGuard};

use tch_checkpoint_dry_cuda::{DEVICES, Kernel, Log, Stream};

use self::clock::{
    Clock, DEVICE_BYTES_PER_SECOND, Engine, LINK_BYTES_PER_SECOND, OPERATIONS_PER_SECOND,
};
use self::memory::Memory;
pub(crate) use self::memory::{PAGE, device_of};

thread_local! {
    /// The device that this thread's calls mean.
    pub(crate) static DEVICE: Cell<usize> = const { Cell::new(0) };
}

/// What a kernel would do.
#[derive(Clone, Copy)]
pub(crate) enum Work {
    Product(u64),
    Attention(u64),
    Convolution(u64),
    Bytes(usize),
}

pub(crate) struct Launch<'a> {
    pub(crate) name: &'a str,
    pub(crate) grid: [u32; 3],
    pub(crate) work: Work,
    pub(crate) offset: Option<u64>,
}

impl<'a> Launch<'a> {
    /// A call of cuBLAS or cuDNN.
    pub(crate) fn of_library(name: &'a str, work: Work) -> Self {
        Self {
            name,
            grid: [0; 3],
            work,
            offset: None,
        }
    }
}

#[derive(Default)]
pub(crate) struct Machine {
    pub(crate) clock: Clock,
    pub(crate) memory: Memory,
    pub(crate) has_context: [bool; DEVICES],
    pub(crate) link_bytes_per_second: Option<f64>,
    pub(crate) traced_seed: Option<u64>,
    /// The end and the size of each copy from a device to the host that may be under way.
    in_flight: [Vec<(f64, usize)>; DEVICES],
    log: Log,
    log_began: f64,
}

pub(crate) fn machine() -> MutexGuard<'static, Machine> {
    static MACHINE: LazyLock<Mutex<Machine>> = LazyLock::new(Mutex::default);
    MACHINE.lock().expect("a panic here ends the process")
}

impl Machine {
    /// This thread's device, which gets a context as it does from most calls of CUDA.
    pub(crate) fn enter(&mut self) -> usize {
        self.has_context[DEVICE.get()] = true;
        DEVICE.get()
    }

    pub(crate) fn launch(&mut self, stream: Stream, launch: &Launch<'_>) {
        let counts = &mut self.log.operations;
        let (mut uncounted, mut bytes) = (0, 0);
        let (count, operations) = match launch.work {
            Work::Product(operations) => (&mut counts.products, operations),
            Work::Attention(operations) => (&mut counts.attention, operations),
            Work::Convolution(operations) => (&mut counts.convolutions, operations),
            Work::Bytes(touched) => {
                bytes = touched;
                (&mut uncounted, 0)
            }
        };
        *count += operations;
        let seconds = operations as f64 / OPERATIONS_PER_SECOND;
        self.compute(stream, seconds + bytes as f64 / DEVICE_BYTES_PER_SECOND);
        self.log.launches += 1;
        if self.traced_seed.is_some() {
            self.log.kernels.push(Kernel {
                name: launch.name.to_owned(),
                stream,
                grid: launch.grid,
                operations,
                offset: launch.offset,
            });
        }
    }

    /// Sets or moves bytes within a device, which is not a launch.
    pub(crate) fn touch(&mut self, stream: Stream, bytes: usize) {
        self.compute(stream, bytes as f64 / DEVICE_BYTES_PER_SECOND);
    }

    fn compute(&mut self, stream: Stream, seconds: f64) {
        let start = self.clock.queue(stream, Engine::Compute, seconds).start;
        self.log.modelled_kernel_seconds += seconds;
        let in_flight = &mut self.in_flight[stream.device];
        in_flight.retain(|(end, _)| *end > start);
        let bytes = in_flight.iter().map(|(_, bytes)| bytes).sum();
        self.log.peak_in_flight = self.log.peak_in_flight.max(bytes);
    }

    pub(crate) fn copy(&mut self, stream: Stream, target: usize, source: usize, bytes: usize) {
        match self.memory.draws.get(&source).copied() {
            Some(draws) => self.memory.draws.insert(target, draws),
            None => self.memory.draws.remove(&target),
        };
        let seconds = bytes as f64 / self.link_bytes_per_second.unwrap_or(LINK_BYTES_PER_SECOND);
        match (device_of(source), device_of(target)) {
            (Some(from), Some(to)) if from == to => self.touch(stream, 2 * bytes),
            (Some(_), Some(_)) => {
                self.clock.queue(stream, Engine::Outward, seconds);
            }
            (Some(from), None) => {
                let end = self.clock.queue(stream, Engine::Outward, seconds).end;
                self.in_flight[from].push((end, bytes));
                self.log.to_host += bytes;
            }
            (None, Some(_)) => {
                self.clock.queue(stream, Engine::Inward, seconds);
                self.log.to_device += bytes;
            }
            (None, None) => {}
        }
    }

    pub(crate) fn wait(&mut self, call: &str, until: f64) {
        self.clock.hold_host(until);
        self.log.waits.push(call.to_owned());
    }

    pub(crate) fn wait_for_stream(&mut self, call: &str, stream: Stream) {
        self.wait(call, self.clock.end_of(stream));
    }

    pub(crate) fn take_log(&mut self) -> Log {
        let now = self.clock.end_of_all();
        Log {
            pinned: self.memory.pinned.total(),
            reserved: self.memory.reserved.each_ref().map(|ranges| ranges.total()),
            has_context: self.has_context,
            modelled_seconds: now - mem::replace(&mut self.log_began, now),
            ..mem::take(&mut self.log)
        }
    }
}
