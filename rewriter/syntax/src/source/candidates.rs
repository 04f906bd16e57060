//! What else in a function could be wrapped or tiled.

use super::Prospect;
use super::items::Items;
use super::parsed::Parsed;
use super::select::Surveyed;
use crate::ast::mentions;

/// Layers of one operator, around which a region frees nothing.
const SIMPLE_LAYERS: [&str; 13] = [
    "Linear",
    "Embedding",
    "Dropout",
    "LayerNorm",
    "BatchNorm",
    "GroupNorm",
    "Conv",
    "Conv1D",
    "Conv2D",
    "Conv3D",
    "ConvTranspose1D",
    "ConvTranspose2D",
    "ConvTranspose3D",
];

/// Code that is no site, but could be one.
#[derive(Clone, Debug)]
pub struct Candidate {
    /// Where it starts in the text that was given, counted from 1.
    pub line: usize,
    /// The column there, in characters from 1.
    pub column: usize,
    /// `name` or `Type::name`.
    pub function: String,
    /// What it is.
    pub prospect: Prospect,
    /// The type, function or fields that a flag would name, with commas between.
    pub names: String,
}

/// Each candidate of a function, with its offset and its names.
pub(super) fn candidates(
    parsed: &Parsed<'_>,
    items: &Items<'_>,
    surveyed: &Surveyed<'_, '_>,
) -> Vec<(usize, Prospect, String)> {
    let Surveyed { unit, found, .. } = surveyed;
    let owner = unit.context.owner.as_ref();
    let is_simple = |name: &str| {
        items.fields.iter().any(|(of, field)| {
            let is_it = Some(of) == owner && field.ident.as_ref().is_some_and(|it| it == name);
            is_it && mentions(&field.ty, &SIMPLE_LAYERS)
        })
    };
    let mut all = Vec::new();
    let mut fields = None::<usize>;
    for (expr, prospect, name) in &found.candidates {
        match (prospect, fields) {
            (Prospect::Fields | Prospect::Mlp, _) if is_simple(name) => {}
            (Prospect::Fields, Some(first)) => {
                let (_, _, names): &mut (_, _, String) = &mut all[first];
                names.extend([",", name]);
            }
            _ => {
                fields = fields.or((*prospect == Prospect::Fields).then_some(all.len()));
                all.push((parsed.range(expr).start, *prospect, name.clone()));
            }
        }
    }
    if surveyed.is_open && !found.has_regions() && unit.function.is_forward() {
        let start = parsed.bytes(unit.start).start;
        all.push(match owner {
            Some(owner) => (start, Prospect::Method, owner.clone()),
            None => (start, Prospect::Function, unit.name()),
        });
    }
    all
}
