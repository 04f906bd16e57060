//! Short names for sites and layer types, from the compiler's long ones.

/// These types only point to a layer, so a rule for a type looks through them.
const POINTERS: [&str; 9] = [
    "Arc",
    "Box",
    "MutexGuard",
    "Option",
    "Pin",
    "Rc",
    "Ref",
    "RefMut",
    "Shared",
];

/// `Encoder::forward_t.layers`, from `model::Encoder<T>::forward_t::here` and `layers`.
pub(super) fn site_name(item_in_function: &str, label: &str) -> String {
    let mut segments = split_path(item_in_function);
    // The item itself and the closures around it are no part of the name.
    segments.pop();
    segments.retain(|segment| !segment.starts_with("{{"));
    let function = segments.pop().unwrap_or_default();
    let mut name = match segments.pop().map(owner_name) {
        Some(owner) if owner.starts_with(char::is_uppercase) => format!("{owner}::{function}"),
        _ => function.to_owned(),
    };
    if !label.is_empty() {
        name = format!("{name}.{label}");
    }
    name
}

/// `Block`, from `&alloc::boxed::Box<model::Block<f32>>`.
pub(super) fn type_name(full: &str) -> &str {
    let full = full.trim_start_matches(['&', ' ']);
    for prefix in ["mut ", "dyn ", "'_, "] {
        if let Some(rest) = full.strip_prefix(prefix) {
            return type_name(rest);
        }
    }
    let end_of_path = full.find(['<', '>', ' ', ',']).unwrap_or(full.len());
    let (path, arguments) = full.split_at(end_of_path);
    let name = path.rsplit("::").next().unwrap_or(path);
    match arguments.strip_prefix('<') {
        Some(arguments) if POINTERS.contains(&name) => type_name(arguments),
        _ => name,
    }
}

/// The type in `Encoder<T>`, `<Encoder as Module>` and `<impl Module for Encoder>`.
fn owner_name(segment: &str) -> &str {
    let inner = segment.strip_prefix('<').unwrap_or(segment);
    match inner.strip_prefix("impl ") {
        Some(header) => type_name(header.rsplit(" for ").next().unwrap_or(header)),
        None => type_name(inner),
    }
}

/// Splits at each `::` that is outside angle brackets.
fn split_path(path: &str) -> Vec<&str> {
    let (mut segments, mut start, mut depth) = (Vec::new(), 0, 0_usize);
    for (index, character) in path.char_indices() {
        match character {
            '<' => depth += 1,
            '>' if !path[..index].ends_with('-') => depth = depth.saturating_sub(1),
            ':' if depth == 0 && path[index..].starts_with("::") => {
                segments.push(&path[start..index]);
                start = index + 2;
            }
            _ => {}
        }
    }
    segments.push(&path[start..]);
    segments
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sites_are_named_by_type_function_and_label() {
        for (item, label, name) in [
            (
                "app::model::Encoder::forward_t::here",
                "layers",
                "Encoder::forward_t.layers",
            ),
            (
                "app::Encoder<app::Block>::forward::{{closure}}::here",
                "",
                "Encoder::forward",
            ),
            (
                "<app::Encoder as tch::nn::Module>::forward::here",
                "mlp",
                "Encoder::forward.mlp",
            ),
            (
                "app::<impl tch::nn::Module for app::Net>::forward::here",
                "",
                "Net::forward",
            ),
            ("app::model::run::{{closure}}", "", "run"),
        ] {
            assert_eq!(site_name(item, label), name);
        }
    }

    #[test]
    fn types_lose_their_paths_and_pointers() {
        assert_eq!(
            type_name("&mut alloc::boxed::Box<app::Block<f32>>"),
            "Block"
        );
        assert_eq!(
            type_name("&alloc::boxed::Box<dyn tch::nn::ModuleT + Send>"),
            "ModuleT"
        );
    }
}
