//! The arguments of the macros that stand in users' sources.

use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::{Error, Expr, Ident, Lit, Token};

use crate::entry::{Entry, check_distinct, literal_text};
use crate::options::{Options, SELECTION, is_option};

/// The option of `recompute!` that takes the layers among a call's inputs into its region.
pub(crate) const WITH_INPUTS: &str = "with_inputs";

/// Expressions, and then options.
#[derive(Clone)]
pub struct Invocation {
    /// The expressions.
    pub operands: Vec<Expr>,
    entries: Vec<Entry>,
}

/// What the options of a macro say about its site.
pub struct SiteOptions {
    /// The last part of the site's name, where the expression does not show it.
    pub name: Option<String>,
    /// The type whose struct attribute lies below `options`.
    pub inherit: Option<Expr>,
    /// The site's own options.
    pub options: Options,
}

impl Parse for Invocation {
    fn parse(input: ParseStream<'_>) -> syn::Result<Self> {
        let (mut operands, mut entries) = (Vec::new(), Vec::new());
        while !input.is_empty() {
            if !entries.is_empty() || starts_entry(input) {
                entries.push(input.parse()?);
            } else {
                operands.push(input.parse()?);
            }
            if !input.is_empty() {
                input.parse::<Token![,]>()?;
            }
        }
        Ok(Self { operands, entries })
    }
}

/// Tells `every = 2` from the expression `x = layer.forward(&x)`.
fn starts_entry(input: ParseStream<'_>) -> bool {
    let ahead = input.fork();
    let Ok(name) = Ident::parse_any(&ahead) else {
        return false;
    };
    !ahead.peek(Token![==])
        && ahead.parse::<Token![=]>().is_ok()
        && (ahead.peek(Lit) || name == "inherit" || is_option(&name.to_string()))
}

impl Invocation {
    /// Whether anything follows the expressions.
    pub fn has_options(&self) -> bool {
        !self.entries.is_empty()
    }

    /// The value of the option `name` as it is written, unchecked.
    pub(crate) fn text_of(&self, name: &str) -> Option<String> {
        let entry = self.entries.iter().find(|entry| entry.name == name)?;
        literal_text(entry.value.as_ref()?).ok()
    }

    /// The value of `with_inputs`, which only `recompute!` takes, and the other options.
    pub fn call_options(&self) -> syn::Result<(bool, SiteOptions)> {
        check_distinct(&self.entries)?;
        let mut others = self.clone();
        let Some(index) = self.entries.iter().position(|one| one.name == WITH_INPUTS) else {
            return Ok((false, self.site_options()?));
        };
        let name = others.entries.remove(index).name;
        let value = self.text_of(WITH_INPUTS).and_then(|text| text.parse().ok());
        let refusal = || Error::new(name.span(), "`with_inputs` takes true or false");
        Ok((value.ok_or_else(refusal)?, others.site_options()?))
    }

    /// The one option of `round!`.
    pub fn steps(&self) -> syn::Result<Option<usize>> {
        check_distinct(&self.entries)?;
        if let Some(Entry { name, .. }) = self.entries.iter().find(|entry| entry.name != "steps") {
            let message = format!("a round takes only `steps`; give `{name}` to its loop's macro");
            return Err(Error::new(name.span(), message));
        }
        Ok(Options::from_entries(&Vec::from_iter(&self.entries))?.steps)
    }

    /// Reads and checks the options.
    pub fn site_options(&self) -> syn::Result<SiteOptions> {
        check_distinct(&self.entries)?;
        let (mut name, mut inherit, mut policy) = (None, None, Vec::new());
        for entry in &self.entries {
            match (entry.name.to_string().as_str(), &entry.value) {
                ("name", Some(value)) => name = Some(literal_text(value)?),
                ("inherit", Some(value)) => inherit = Some(value.clone()),
                (option, _) if SELECTION.contains(&option) => {
                    let message = format!(
                        "`{option}` chooses which code is wrapped, so it belongs in `#[checkpoint]`"
                    );
                    return Err(Error::new(entry.name.span(), message));
                }
                _ => policy.push(entry),
            }
        }
        let options = Options::from_entries(&policy)?;
        Ok(SiteOptions {
            name,
            inherit,
            options,
        })
    }
}
