//! Streams and events.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use tch_checkpoint_dry_cuda::{DEVICES, Stream};

use super::{Address, NOT_READY, Out, SUCCESS, Status, give};
use crate::machine::{Launch, Machine, machine};

/// A stream's number and its device in one word.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub(super) struct StreamHandle(usize);

impl StreamHandle {
    /// CUDA's own handles lie below this, and each means the current device's default stream.
    const FIRST: usize = 16;

    fn new() -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(StreamHandle::FIRST);
        Self(NEXT.fetch_add(DEVICES, Ordering::Relaxed) + machine().enter())
    }

    pub(super) fn on(self, machine: &mut Machine) -> Stream {
        match self.0.checked_sub(Self::FIRST) {
            Some(number) => Stream {
                device: number % DEVICES,
                id: number / DEVICES + 1,
            },
            None => Stream {
                device: machine.enter(),
                id: 0,
            },
        }
    }

    pub(super) fn launch(self, launch: &Launch<'_>) -> Status {
        let mut machine = machine();
        let stream = self.on(&mut machine);
        machine.launch(stream, launch);
        SUCCESS
    }

    fn end(self) -> f64 {
        let mut machine = machine();
        let stream = self.on(&mut machine);
        machine.clock.end_of(stream)
    }
}

/// The modelled time at which it happens.
struct Event(Mutex<f64>);

impl Event {
    fn new() -> Box<Self> {
        machine().enter();
        Box::new(Self(Mutex::new(0.0)))
    }

    fn time(&self) -> f64 {
        *self.0.lock().expect("a panic here ends the process")
    }
}

succeed!(cudaStreamDestroy, cudaThreadExchangeStreamCaptureMode);
answer! {
    cudaStreamCreate[]: StreamHandle = StreamHandle::new();
    cudaStreamCreateWithFlags[]: StreamHandle = StreamHandle::new();
    cudaStreamCreateWithPriority[]: StreamHandle = StreamHandle::new();
    cudaStreamGetPriority[Address]: i32 = 0;
    cudaStreamIsCapturing[Address]: i32 = 0;
    cudaStreamGetCaptureInfo[Address]: i32 = 0;
    cudaEventCreate[]: Box<Event> = Event::new();
    cudaEventCreateWithFlags[]: Box<Event> = Event::new();
}

#[unsafe(no_mangle)]
extern "C" fn cudaDeviceGetStreamPriorityRange(least: Out<'_, i32>, most: Out<'_, i32>) -> Status {
    give(least, 0);
    give(most, -5)
}

#[unsafe(no_mangle)]
extern "C" fn cudaStreamSynchronize(stream: StreamHandle) -> Status {
    let end = stream.end();
    machine().wait("cudaStreamSynchronize", end);
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cudaStreamQuery(stream: StreamHandle) -> Status {
    query(stream.end())
}

#[unsafe(no_mangle)]
extern "C" fn cudaStreamWaitEvent(stream: StreamHandle, event: &Event) -> Status {
    let mut machine = machine();
    let stream = stream.on(&mut machine);
    machine.clock.hold_stream(stream, event.time());
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cudaEventRecord(event: &Event, stream: StreamHandle) -> Status {
    let end = stream.end();
    *event.0.lock().expect("a panic here ends the process") = end;
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cudaEventRecordWithFlags(event: &Event, stream: StreamHandle) -> Status {
    cudaEventRecord(event, stream)
}

#[unsafe(no_mangle)]
extern "C" fn cudaEventQuery(event: &Event) -> Status {
    query(event.time())
}

#[unsafe(no_mangle)]
extern "C" fn cudaEventSynchronize(event: &Event) -> Status {
    machine().wait("cudaEventSynchronize", event.time());
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cudaEventElapsedTime(
    milliseconds: Out<'_, f32>,
    start: &Event,
    end: &Event,
) -> Status {
    match query(start.time().max(end.time())) {
        SUCCESS => give(milliseconds, (1e3 * (end.time() - start.time())) as f32),
        not_ready => not_ready,
    }
}

#[unsafe(no_mangle)]
extern "C" fn cudaEventDestroy(_: Option<Box<Event>>) -> Status {
    SUCCESS
}

fn query(time: f64) -> Status {
    if machine().clock.has_passed(time) {
        SUCCESS
    } else {
        NOT_READY
    }
}
