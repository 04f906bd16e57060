//! What a graph of cuDNN's operations would do. The numbers are those of `cudnn_graph.h`.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::kernel::Attention;
use crate::machine::Work;

const POINTWISE_MODE: i32 = 0;
const GENERATE_INDEX: i64 = 501;
const DIAGONAL_BAND_MASK: i32 = 44;
const TENSOR_DIMENSIONS: i32 = 902;
const MATMUL_A: i32 = 1520;
const MATMUL_C: i32 = 1522;

/// Each direction's name, and its attributes for the filter and for the result's shape.
const CONVOLUTIONS: [(&str, i32, i32); 3] = [
    ("cuDNN convolution", 703, 705),
    ("cuDNN convolution, input's gradient", 709, 711),
    ("cuDNN convolution, filter's gradient", 715, 717),
];

/// The attributes for the queries of fused attention in forward and in backward. The keys follow.
const ATTENTION_QUERIES: [i32; 2] = [2800, 2851];

/// Any of the backend's objects: a tensor, an operation, a graph, an engine or a plan.
#[derive(Clone, Default)]
pub(super) struct Descriptor {
    pub(super) kind: i32,
    pub(super) numbers: BTreeMap<i32, Vec<i64>>,
    /// Copies, since their originals may be destroyed first.
    pub(super) parts: BTreeMap<i32, Vec<Arc<Descriptor>>>,
    /// The bytes that it needs, if it is an engine.
    pub(super) own_workspace: usize,
}

impl Descriptor {
    /// The name and the work of a plan, if it is a convolution or attention.
    pub(super) fn work(&self) -> Option<(&'static str, Work)> {
        let all = self.with_all_parts();
        let convolution = all.iter().find_map(|part| part.convolution());
        convolution.or_else(|| attention(&all))
    }

    pub(super) fn is_forward_convolution(&self) -> bool {
        let (forward, ..) = CONVOLUTIONS[0];
        self.work().is_some_and(|(name, _)| name == forward)
    }

    /// The bytes that the engine among its parts needs.
    pub(super) fn workspace(&self) -> usize {
        let parts = self.with_all_parts().into_iter();
        parts.map(|part| part.own_workspace).max().unwrap_or(0)
    }

    fn with_all_parts(&self) -> Vec<&Self> {
        let mut all = vec![self];
        let mut next = 0;
        while let Some(descriptor) = all.get(next) {
            all.extend(descriptor.parts.values().flatten().map(Arc::as_ref));
            next += 1;
        }
        all
    }

    fn sides(&self, tensor: i32) -> Option<Vec<usize>> {
        let sides = self
            .parts
            .get(&tensor)?
            .first()?
            .numbers
            .get(&TENSOR_DIMENSIONS)?;
        Some(sides.iter().map(|side| *side as usize).collect())
    }

    fn convolution(&self) -> Option<(&'static str, Work)> {
        CONVOLUTIONS.into_iter().find_map(|(name, filter, result)| {
            let (filter, result) = (self.sides(filter)?, self.sides(result)?);
            let products: usize = result.iter().chain(&filter[1..]).product();
            Some((name, Work::Convolution(2 * products as u64)))
        })
    }

    fn fused_attention(&self, is_causal: bool) -> Option<Attention> {
        ATTENTION_QUERIES.into_iter().find_map(|attribute| {
            let [batch, heads, queries, width] = self.sides(attribute)?[..] else {
                return None;
            };
            // The keys may be transposed.
            let keys = self.sides(attribute + 1)?[2..].iter().product::<usize>() / width;
            let (heads, is_backward) = (batch * heads, attribute == ATTENTION_QUERIES[1]);
            Some(Attention {
                heads,
                queries,
                keys,
                width,
                is_causal,
                is_backward,
            })
        })
    }

    fn product_operations(&self) -> Option<u64> {
        let elements: usize = self.sides(MATMUL_C)?.iter().product();
        Some((2 * elements * self.sides(MATMUL_A)?.last()?) as u64)
    }

    fn masks_by_position(&self) -> bool {
        let mode = self.numbers.get(&POINTWISE_MODE);
        self.kind == DIAGONAL_BAND_MASK || mode.is_some_and(|mode| *mode == [GENERATE_INDEX])
    }
}

/// Attention is one fused operation, or else is spelt out with two or five products.
fn attention(all: &[&Descriptor]) -> Option<(&'static str, Work)> {
    let is_causal = all.iter().any(|part| part.masks_by_position());
    let (operations, is_backward) =
        match all.iter().find_map(|part| part.fused_attention(is_causal)) {
            Some(attention) => (attention.operations(), attention.is_backward),
            None => {
                let products: Vec<_> = all
                    .iter()
                    .filter_map(|part| part.product_operations())
                    .collect();
                let all = products.iter().copied().reduce(|sum, one| sum + one)?;
                (if is_causal { all / 2 } else { all }, products.len() > 2)
            }
        };
    let name = if is_backward {
        "cuDNN attention, backward"
    } else {
        "cuDNN attention"
    };
    Some((name, Work::Attention(operations)))
}
