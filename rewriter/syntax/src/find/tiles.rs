//! The calls that `tile_modules` names.

use super::findings::{Form, Site};
use super::state::Walker;
use super::verdict::{Kind, Reason};
use crate::call::Call;
use crate::names::fits_any;

impl<'a> Walker<'a, '_> {
    pub(super) fn find_tiles(&mut self, call: &Call<'a>) {
        let names = &self.options.tile_modules;
        if names.is_empty() || !matches!(self.muted, None | Some(Reason::NotSelected)) {
            return;
        }
        let Some((layer, input)) = call.layer_and_input() else {
            return;
        };
        let may_be_layer = || call.receiver.is_some() && call.may_call_layer();
        let is_layer = call.named_layer().is_some()
            || (may_be_layer() && self.is_used(call) && self.may_be_tensor(input));
        let Some(field) = self.scopes.fact(layer).name.filter(|_| is_layer) else {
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
