//! Finds the calls that `tile_modules` names, which are sites beside whatever else is wrapped.

use super::findings::{Form, Site};
use super::kinds::Kind;
use super::state::{Walker, allows_extra_sites};
use crate::call::Call;
use crate::names::fits_any;

impl<'a> Walker<'a, '_> {
    pub(super) fn find_tiles(&mut self, call: &Call<'a>) {
        let names = &self.options.tile_modules;
        if names.is_empty() || !allows_extra_sites(self.exclusion) {
            return;
        }
        let Some((layer, input)) = call.layer_and_input() else {
            return;
        };
        // The user has named the field, so any method that may take a tensor counts as its call.
        let is_layer_call = call.named_layer().is_some()
            || (call.receiver.is_some()
                && call.may_call_layer()
                && self.is_used(call.expr)
                && self.may_be_tensor(input));
        if !is_layer_call {
            return;
        }
        let Some(field) = self.scopes.fact(layer).name else {
            return;
        };
        self.found.called_fields.insert(field.clone());
        if fits_any(names, &field) {
            self.found.sites.push(Site {
                kind: Kind::Tiles,
                label: field,
                anchor: call.anchor,
                options: self.options.without_counting(),
                form: Form::Tiles(call.expr),
            });
        }
    }
}
