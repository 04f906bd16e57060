//! Reads the sizes of kernels' parameters from a fat binary, since a launch does not give them.

use std::collections::HashMap;
use std::io::Read;

use ruzstd::decoding::StreamingDecoder;

use super::number;

/// The sizes of each kernel's parameters, by its mangled name.
pub(crate) type Signatures = HashMap<String, Vec<usize>>;

/// Reads the entries of a fat binary, which follow its header.
pub(crate) fn signatures(mut entries: &[u8]) -> Signatures {
    const MACHINE_CODE: usize = 2;
    const HOPPER: usize = 90;
    let mut signatures = Signatures::new();
    while !entries.is_empty() {
        let (header, rest) = entries.split_at(number::<4>(entries, 4));
        let (payload, rest) = rest.split_at(number::<8>(header, 8));
        if number::<2>(header, 0) == MACHINE_CODE && number::<4>(header, 28) == HOPPER {
            signatures.extend(kernels(&unpack(payload).unwrap_or_default()));
        }
        entries = rest;
    }
    signatures
}

fn unpack(payload: &[u8]) -> Option<Vec<u8>> {
    if payload.starts_with(b"\x7fELF") {
        return Some(payload.to_vec());
    }
    let mut elf = Vec::new();
    StreamingDecoder::new(payload)
        .ok()?
        .read_to_end(&mut elf)
        .ok()?;
    Some(elf)
}

/// Each kernel has a section of attributes in the ELF file.
fn kernels(elf: &[u8]) -> Vec<(String, Vec<usize>)> {
    const HEADER_BYTES: usize = 64;
    if elf.is_empty() {
        return Vec::new();
    }
    let header = |index| &elf[number::<8>(elf, 40) + index * HEADER_BYTES..];
    let content = |header| &elf[number::<8>(header, 24)..][..number::<8>(header, 32)];
    let names = content(header(number::<2>(elf, 62)));
    let kernel = |header| {
        let name = names[number::<4>(header, 0)..].strip_prefix(b".nv.info.")?;
        let name = name.split(|byte| *byte == 0).next()?;
        let name = String::from_utf8_lossy(name).into_owned();
        Some((name, parameter_sizes(content(header))))
    };
    (0..number::<2>(elf, 60))
        .map(header)
        .filter_map(kernel)
        .collect()
}

fn parameter_sizes(mut attributes: &[u8]) -> Vec<usize> {
    const HAS_PAYLOAD: u8 = 4;
    const PARAMETER: u8 = 0x17;
    const LARGE_PARAMETER: u8 = 0x45;
    let mut parameters = Vec::new();
    while let [format, kind, _, _, rest @ ..] = attributes {
        let length = if *format == HAS_PAYLOAD {
            number::<2>(attributes, 2)
        } else {
            0
        };
        let (payload, rest) = rest.split_at(length);
        match *kind {
            PARAMETER => parameters.push((number::<2>(payload, 4), number::<4>(payload, 8) >> 18)),
            LARGE_PARAMETER => parameters.push((number::<2>(payload, 4), number::<2>(payload, 8))),
            _ => {}
        }
        attributes = rest;
    }
    parameters.sort_unstable();
    parameters
        .into_iter()
        .map(|(_position, size)| size)
        .collect()
}
