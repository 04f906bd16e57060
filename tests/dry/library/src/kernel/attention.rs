//! The operations of libtorch's own attention kernels, read from the struct that each is given.
//!
//! The offsets are those of the pinned wheel, and the tests hold each against the formula.

use super::number;

/// One call of attention.
pub(crate) struct Attention {
    /// Over the whole batch.
    pub(crate) heads: usize,
    pub(crate) queries: usize,
    pub(crate) keys: usize,
    pub(crate) width: usize,
    pub(crate) is_causal: bool,
    pub(crate) is_backward: bool,
}

impl Attention {
    pub(super) fn of(name: &str, grid: [u32; 3], arguments: &[&[u8]]) -> Option<Self> {
        let field = |offset| number::<4>(arguments[0], offset);
        let flash = |is_causal, is_backward| Self {
            heads: field(176) * field(96),
            queries: field(180),
            keys: field(184),
            width: field(192),
            is_causal,
            is_backward,
        };
        let efficient = |width_at, mask_at: usize, is_backward| Self {
            heads: grid[1] as usize * grid[2] as usize,
            queries: field(width_at + 8),
            keys: field(width_at + 12),
            width: (field(width_at) + field(width_at + 4)) / 2,
            is_causal: arguments[0][mask_at] != 0,
            is_backward,
        };
        Some(match name {
            _ if name.contains("flash_fwd_kernel") => flash(flag(name, 1), false),
            _ if name.contains("flash_fwd_splitkv_kernel") => flash(flag(name, 0), false),
            _ if name.contains("flash_bwd_dq_dk_dv") => flash(flag(name, 1), true),
            _ if name.contains("fmha_cutlassF") => efficient(96, 116, false),
            _ if name.contains("fmha_cutlassB") => efficient(144, 168, true),
            _ => return None,
        })
    }

    pub(crate) fn operations(&self) -> u64 {
        let products = if self.is_backward { 5 } else { 2 };
        let all = 2 * products * self.heads * self.queries * self.keys * self.width;
        (if self.is_causal { all / 2 } else { all }) as u64
    }
}

/// One of the booleans that end a mangled name's template arguments.
fn flag(name: &str, index: usize) -> bool {
    let mut rest = name.rsplit_once("EEv").map_or("", |(template, _)| template);
    let mut flags = Vec::new();
    while let Some((before, value @ ("0E" | "1E"))) = rest.rsplit_once("Lb") {
        flags.insert(0, value == "1E");
        rest = before;
    }
    flags[index]
}
