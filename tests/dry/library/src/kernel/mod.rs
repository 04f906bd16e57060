//! What one of libtorch's own kernels would do, as far as its name and its arguments show.

#![forbid(unsafe_code)]

mod attention;
mod image;

use std::collections::BTreeSet;

pub(crate) use self::attention::Attention;
pub(crate) use self::image::{Signatures, signatures};
use crate::machine::{Launch, Machine, Work, device_of};

pub(crate) fn describe<'a>(
    machine: &Machine,
    name: &'a str,
    grid: [u32; 3],
    arguments: &[&[u8]],
) -> Launch<'a> {
    let words = arguments.iter().flat_map(|bytes| bytes.as_chunks().0);
    let words: Vec<_> = words.map(|word| u64::from_ne_bytes(*word)).collect();
    let work = match Attention::of(name, grid, arguments) {
        Some(attention) => Work::Attention(attention.operations()),
        None => Work::Bytes(touched(machine, &words, most_of_a_tensor(name, arguments))),
    };
    // libtorch hands a kernel its seed with the offset right behind it.
    let drawn = words
        .windows(2)
        .rfind(|pair| Some(pair[0]) == machine.traced_seed);
    Launch {
        name,
        grid,
        work,
        offset: drawn.map(|pair| pair[1]),
    }
}

/// The bytes from each address among `words` to the end of its tensor.
pub(crate) fn touched(machine: &Machine, words: &[u64], most_of_each: usize) -> usize {
    let addresses = words.iter().map(|word| *word as usize);
    let addresses: BTreeSet<_> = addresses
        .filter(|word| device_of(*word).is_some())
        .collect();
    let rests = addresses
        .into_iter()
        .filter_map(|address| machine.memory.tensors.rest(address));
    rests.map(|rest| rest.min(most_of_each)).sum()
}

/// A kernel may get a part of a tensor: a view, or one piece of what 32 bits cannot index.
fn most_of_a_tensor(name: &str, arguments: &[&[u8]]) -> usize {
    match arguments.first() {
        Some(elements @ [_, _, _, _, ..]) if name.contains("elementwise_kernel") => {
            size_of::<f32>() * number::<4>(elements, 0)
        }
        _ if name.contains("reduce_kernel") => 1 << 31,
        _ => usize::MAX,
    }
}

/// The little-endian number of `BYTES` bytes at this offset.
pub(crate) fn number<const BYTES: usize>(bytes: &[u8], offset: usize) -> usize {
    let mut word = [0; size_of::<usize>()];
    word[..BYTES].copy_from_slice(&bytes[offset..][..BYTES]);
    usize::from_le_bytes(word)
}
