//! A modelled clock for each stream, in seconds. The host itself takes no time.

use std::collections::{BTreeMap, VecDeque};

use tch_checkpoint_dry_cuda::{DEVICES, Stream};

pub(crate) const OPERATIONS_PER_SECOND: f64 = 700e12;
pub(crate) const DEVICE_BYTES_PER_SECOND: f64 = 3e12;
pub(crate) const LINK_BYTES_PER_SECOND: f64 = 50e9;

/// How far a driver lets the host run ahead of a device.
const MOST_QUEUED: usize = 1024;

/// A part of a device that does one thing at a time, whichever stream asks.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum Engine {
    Compute,
    Outward,
    Inward,
}

#[derive(Clone, Copy)]
pub(super) struct Span {
    pub(super) start: f64,
    pub(super) end: f64,
}

#[derive(Default)]
pub(crate) struct Clock {
    host: f64,
    streams: BTreeMap<Stream, f64>,
    engines: BTreeMap<(usize, Engine), f64>,
    /// When each device's latest jobs end.
    queued: [VecDeque<f64>; DEVICES],
}

impl Clock {
    pub(super) fn queue(&mut self, stream: Stream, engine: Engine, seconds: f64) -> Span {
        let queued = &mut self.queued[stream.device];
        if queued.len() == MOST_QUEUED {
            self.host = self.host.max(queued.pop_front().unwrap_or_default());
        }
        let ready = self.end_of(stream);
        let free = self.engines.entry((stream.device, engine)).or_default();
        let start = ready.max(*free);
        let end = start + seconds;
        *free = end;
        self.streams.insert(stream, end);
        self.queued[stream.device].push_back(end);
        Span { start, end }
    }

    /// When the stream will have done what it has been given.
    pub(crate) fn end_of(&self, stream: Stream) -> f64 {
        self.streams
            .get(&stream)
            .map_or(self.host, |end| end.max(self.host))
    }

    pub(crate) fn end_of_device(&self, device: usize) -> f64 {
        let streams = self
            .streams
            .iter()
            .filter(|(stream, _)| stream.device == device);
        streams.fold(self.host, |latest, (_, end)| latest.max(*end))
    }

    pub(super) fn end_of_all(&self) -> f64 {
        self.streams
            .values()
            .fold(self.host, |latest, end| latest.max(*end))
    }

    pub(crate) fn has_passed(&self, time: f64) -> bool {
        time <= self.host
    }

    pub(crate) fn hold_stream(&mut self, stream: Stream, until: f64) {
        self.streams.insert(stream, self.end_of(stream).max(until));
    }

    pub(super) fn hold_host(&mut self, until: f64) {
        self.host = self.host.max(until);
    }
}
