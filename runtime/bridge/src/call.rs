//! One operator call: as it happens, as it is stored, and as it is run again.

use std::pin::Pin;

use cxx::UniquePtr;

use crate::{Device, Error, Layout, OutOfMemory, RawTensor, Result, Storage, ffi};

/// A call on its way to its kernel. If the observer does not run it, it runs afterwards.
pub struct Call<'a> {
    inner: Pin<&'a mut ffi::Call>,
    argument_count: usize,
    has_run: bool,
    looks_inside: bool,
    /// A run that fails for lack of memory leaves no trace but its draws.
    can_repeat: bool,
    /// The accelerator on which each run's temporary bytes are to be measured.
    measured_device: Option<Device>,
    temporary_bytes: usize,
    /// What the caller gets in place of the allocator's error.
    explanation: Option<Error>,
}

/// A call without its tensors, unless they are quantized.
pub struct Captured {
    inner: UniquePtr<ffi::Captured>,
    operand_count: usize,
}

// SAFETY: it holds immutable values with atomic counts, none of which is tied to a thread.
unsafe impl Send for ffi::Captured {}

/// A private generator, in the state from which a call began to draw.
pub struct Generator {
    inner: UniquePtr<ffi::Generator>,
    argument: usize,
}

// SAFETY: nothing else refers to this clone, and it is only ever cloned again.
unsafe impl Send for ffi::Generator {}

impl<'a> Call<'a> {
    pub(crate) fn new(inner: Pin<&'a mut ffi::Call>, argument_count: usize) -> Self {
        Self {
            inner,
            argument_count,
            has_run: false,
            looks_inside: false,
            can_repeat: false,
            measured_device: None,
            temporary_bytes: 0,
            explanation: None,
        }
    }

    /// The tensors among its arguments, each with the index of its argument.
    pub fn operands(&self) -> impl ExactSizeIterator<Item = (usize, &RawTensor)> {
        let call = &*self.inner;
        (0..call.operand_count()).map(|index| (call.operand_argument(index), call.operand(index)))
    }

    /// One argument's tensors, with the gaps that a list of optional ones has before its last.
    pub fn list_argument(&self, argument: usize) -> impl Iterator<Item = Option<&RawTensor>> {
        let mut list = Vec::new();
        for (index, (_, tensor)) in self
            .operands()
            .enumerate()
            .filter(|(_, (of, _))| *of == argument)
        {
            list.resize(self.inner.operand_element(index).max(0) as usize, None);
            list.push(Some(tensor));
        }
        list.into_iter()
    }

    /// The tensors that it returned.
    pub fn results(&self) -> impl Iterator<Item = &RawTensor> {
        (0..self.inner.result_count()).map(|index| self.inner.result(index))
    }

    /// An argument that is a number or a flag, until the call has run.
    pub fn number_argument(&self, index: usize) -> Result<f64> {
        self.check_argument(index)?;
        Ok(self.inner.number_argument(index)?)
    }

    /// The numbers and flags that an argument is or lists, until the call has run.
    pub fn numbers_argument(&self, index: usize) -> Result<Vec<f64>> {
        self.check_argument(index)?;
        Ok(self.inner.numbers_argument(index)?)
    }

    /// A hash of the arguments that are numbers, flags or text, until the call has run.
    pub fn hash_of_numbers(&self) -> Option<usize> {
        (!self.has_run).then(|| self.inner.hash_of_numbers())
    }

    /// The device that it names, or else the one that its operands are on.
    pub fn device(&self) -> Result<Device> {
        Ok(self.inner.device()?)
    }

    /// The size of its results, from a run on shapes alone, if the operator can do that.
    pub fn result_bytes(&self) -> Option<usize> {
        let is_plain = self.operands().all(|(_, tensor)| tensor.dense().is_some());
        let can_run = is_plain && !self.has_run && self.inner.is_capturable();
        let bytes = can_run.then(|| crate::unobserved(|| self.inner.result_bytes_on_meta()));
        bytes?.ok().filter(|bytes| *bytes > 0)
    }

    /// Stores the call, unless it has run or an argument could hide a tensor.
    pub fn capture(&self) -> Option<Captured> {
        (!self.has_run && self.inner.is_capturable()).then(|| Captured {
            inner: self.inner.capture(),
            operand_count: (self.operands())
                .filter(|(_, tensor)| !tensor.is_quantized())
                .count(),
        })
    }

    /// Runs it unless it has run, and says whether this run succeeded. What it threw reaches its caller.
    pub fn run(&mut self) -> bool {
        if self.has_run {
            return false;
        }
        let outcome = self.run_with_retries(|call| Ok(call.run().then_some(())));
        match outcome {
            Ok(results) => results.is_some(),
            Err(error) => {
                self.explanation = Some(error);
                false
            }
        }
    }

    /// Runs it now, unless it has run or the observer is to [look inside](Self::look_inside) it.
    pub fn run_unless_looking_inside(&mut self) {
        if !self.looks_inside {
            self.run();
        }
    }

    /// The observer is done with it. If it ran out of memory, this is the error for the user.
    pub(crate) fn finish(mut self) -> Result<()> {
        self.run_unless_looking_inside();
        self.explanation.map_or(Ok(()), Err)
    }

    /// `run` gives nothing if the operator threw.
    fn run_with_retries<T>(
        &mut self,
        mut run: impl FnMut(Pin<&mut ffi::Call>) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        self.has_run = true;
        if self.can_repeat {
            self.inner.as_mut().prepare_rewind()?;
        }
        let mut attempts = 0;
        loop {
            attempts += 1;
            let freed_before = self.freed_bytes();
            if let Some(outcome) = run(self.inner.as_mut())? {
                self.temporary_bytes = self.freed_bytes().saturating_sub(freed_before);
                return Ok(Some(outcome));
            }
            let message = self.inner.out_of_memory_message();
            if message.is_empty() {
                return Ok(None);
            }
            let failure = OutOfMemory {
                device: Some(self.device()?),
                message: &message,
                can_repeat: self.can_repeat,
                attempts,
            };
            self.explanation = failure.report().err();
            if self.explanation.is_some() || !self.can_repeat {
                return Ok(None);
            }
            self.inner.as_mut().rewind()?;
        }
    }

    fn freed_bytes(&self) -> usize {
        let usage = self.measured_device.and_then(|device| device.usage().ok());
        usage.unwrap_or_default().freed
    }

    /// Runs it on a clone of its generator, under that generator's lock, and then moves the
    /// generator on. Returns the state that it started from, if it succeeded.
    pub fn run_on_private_generator(&mut self, argument: usize) -> Result<Option<Generator>> {
        self.check_argument(argument)?;
        self.run_with_retries(|call| {
            let inner = call.run_on_private_generator(argument)?;
            Ok((!inner.is_null()).then_some(Generator { inner, argument }))
        })
    }

    /// Makes it draw from a clone of `generator`, which an earlier call of its operator gave.
    pub fn draw_from(&mut self, generator: &Generator) -> Result<()> {
        self.check_argument(generator.argument)?;
        Ok((self.inner.as_mut()).draw_from(generator.argument, &generator.inner)?)
    }

    /// Whether it has run and thrown.
    pub fn has_failed(&self) -> bool {
        self.inner.has_failed()
    }

    /// Whether it has run, with or without success.
    pub fn has_run(&self) -> bool {
        self.has_run
    }

    /// If it runs afterwards, the observer sees the operators that its kernel calls.
    pub fn look_inside(&mut self) {
        self.looks_inside = true;
        self.inner.as_mut().look_inside();
    }

    /// Lets it run again if it runs out of memory. Its generator is first put back as it was, and the
    /// caller vouches that a failed run has no other effect.
    pub fn allow_repeat(&mut self) {
        self.can_repeat = true;
    }

    /// Has its run count the bytes that its kernel frees on this accelerator.
    pub fn measure_temporaries(&mut self, device: Device) {
        self.measured_device = Some(device);
    }

    /// Those bytes, which are at least the most that the kernel's temporaries took at one time.
    pub fn temporary_bytes(&self) -> usize {
        self.temporary_bytes
    }

    /// Makes the tensors that its kernel allocates start as zeros, and so too in any replay of what
    /// is captured after this.
    pub fn zero_allocations(&mut self) {
        self.inner.as_mut().zero_allocations();
    }

    fn check_argument(&self, index: usize) -> Result<()> {
        if self.has_run || index >= self.argument_count {
            return Err(Error(format!("the call has no argument {index}")));
        }
        Ok(())
    }
}

/// Runs captured calls, one after another, below autograd.
pub struct Replay(UniquePtr<ffi::Replay>);

impl Default for Replay {
    fn default() -> Self {
        Self(ffi::new_replay())
    }
}

impl Replay {
    /// Runs `call` on these operands, and lends its results to `inspect`.
    pub fn run<'a, T>(
        &mut self,
        call: &Captured,
        operands: impl ExactSizeIterator<Item = (&'a Storage, &'a Layout)>,
        generator: Option<&Generator>,
        inspect: impl FnOnce(&[&RawTensor]) -> T,
    ) -> Result<T> {
        if operands.len() != call.operand_count {
            return Err(Error(
                "a call is replayed with the wrong number of operands".into(),
            ));
        }
        self.0.pin_mut().begin(&call.inner);
        for (index, (storage, layout)) in (0..call.operand_count).zip(operands) {
            layout.check_fits(storage)?;
            let replay = self.0.pin_mut();
            replay.bind(&call.inner, index, storage, &layout.header, &layout.dims)?;
        }
        if let Some(Generator { inner, argument }) = generator {
            self.0.pin_mut().draw_from(*argument, inner)?;
        }
        self.0.pin_mut().run(&call.inner)?;
        let results = (0..self.0.result_count()).map(|index| self.0.result(index));
        let inspected = inspect(&results.collect::<smallvec::SmallVec<[_; 4]>>());
        self.0.pin_mut().clear();
        Ok(inspected)
    }
}
