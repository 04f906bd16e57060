//! Reading, checking and combining options.

use tch_checkpoint_policy::{Budget, Group, Keep, Offload, Peak, Policy, PolicyOption};

fn refusal(entries: &[(&str, &str)]) -> String {
    Policy::parse(entries.iter().copied())
        .unwrap_err()
        .to_string()
}

#[test]
fn text_and_builder_agree() {
    let built = Policy::new()
        .first(6)
        .group(Group::Sqrt)
        .keep(Keep::Operators(vec!["mm".into(), "bmm".into()]))
        .offload(Offload::Disk)
        .tile(2048)
        .distribute_saved_activations(true);
    let entries = [
        ("first", "6"),
        ("group", "sqrt"),
        ("keep", "aten::mm, torch.ops.aten.bmm.default"),
        ("offload", "disk"),
        ("tile", "2048"),
        ("distribute_saved_activations", "true"),
    ];
    assert_eq!(Policy::parse(entries).unwrap(), built);
}

#[test]
fn a_peak_is_a_size_or_auto_and_chooses_alone() {
    for (text, peak) in [
        ("6GiB", Peak::Bytes(6 << 30)),
        ("auto", Peak::Auto),
        ("20GiB total", Peak::Total(20 << 30)),
    ] {
        let policy = Policy::parse([("peak", text)]).unwrap();
        assert_eq!(policy, Policy::new().peak(peak));
        let entries = Vec::from_iter(policy.entries());
        assert_eq!(entries, [(PolicyOption::Peak, text.to_owned())]);
    }
    let loosely = Policy::parse([("peak", " 1.5 gib  TOTAL ")]).unwrap();
    assert_eq!(loosely.peak, Some(Peak::Total(3 << 29)));
    assert!(refusal(&[("peak", "20 total")]).contains("did you mean \"20GiB total\""));
    // A budget has no total, so no unit would mend this one.
    assert!(refusal(&[("budget", "20 total")]).contains("cannot be `20 total`"));
    for text in [
        "0",
        "25%",
        "automatic",
        "",
        "total",
        "auto total",
        "0 total",
        "€€",
    ] {
        assert!(refusal(&[("peak", text)]).contains("such as \"20GiB total\""));
    }
    for other in [("budget", "25%"), ("group", "2")] {
        assert!(refusal(&[("peak", "auto"), other]).starts_with("`peak` conflicts with"));
    }
}

#[test]
fn budgets_read_back_as_written() {
    for (text, budget) in [
        ("2GiB", Budget::Bytes(2 << 30)),
        ("1001B", Budget::Bytes(1001)),
        ("12.5%", Budget::Percent(12.5)),
    ] {
        let policy = Policy::parse([("budget", text)]).unwrap();
        assert_eq!(policy.budget, Some(budget));
        let entries = Vec::from_iter(policy.entries());
        assert_eq!(entries, [(PolicyOption::Budget, text.to_owned())]);
    }
}

#[test]
fn a_small_size_needs_its_unit() {
    for option in ["peak", "budget"] {
        for number in ["6", "6.5", " 24000 ", "1048575"] {
            let expected = format!("`{option}` needs a unit");
            assert!(refusal(&[(option, number)]).starts_with(&expected));
        }
        for (bytes, same) in [("1048576", "1MiB"), ("1024B", "1KiB")] {
            let read = |text| Policy::parse([(option, text)]).unwrap();
            assert_eq!(read(bytes), read(same));
        }
    }
    assert!(refusal(&[("budget", "25")]).contains("\"25%\""));
    assert!(!refusal(&[("peak", "25")]).contains('%'));
}

#[test]
fn words_may_have_capitals() {
    for (option, text) in [
        ("peak", "Auto"),
        ("peak", "6GIB"),
        ("offload", "HOST"),
        ("group", "Sqrt"),
        ("keep", "Alternate_Matmul"),
        ("keep", "MM, ATen::Bmm"),
        ("distribute_saved_activations", "True"),
    ] {
        let read = |text| Policy::parse([(option, text)]).unwrap();
        assert_eq!(read(text), read(&text.to_lowercase()));
    }
    let custom = Policy::parse([("keep", "Flash::VarLen")]).unwrap();
    assert_eq!(custom.keep.unwrap().to_string(), "Flash::VarLen");
}

#[test]
fn bad_values_are_refused_by_name() {
    for (name, value) in [
        ("every", "0"),
        ("every", "-1"),
        ("first", "two"),
        ("group", "0"),
        ("keep", "mm,,bmm"),
        ("offload", "cpu"),
        ("budget", "101%"),
        ("budget", "NaN%"),
        ("budget", "99999999999999PiB"),
    ] {
        let expected = format!("`{name}` cannot be `{value}`; write ");
        assert!(
            refusal(&[(name, value)]).starts_with(&expected),
            "{name} = {value}"
        );
    }
}

#[test]
fn the_builder_is_refused_in_the_same_words_as_text() {
    let operators =
        |names: &[&str]| Keep::Operators(names.iter().map(|&name| name.into()).collect());
    for (built, entry) in [
        (Policy::new().every(0), ("every", "0")),
        (Policy::new().first(0), ("first", "0")),
        (Policy::new().tile(0), ("tile", "0")),
        (Policy::new().group(Group::Layers(0)), ("group", "0")),
        (Policy::new().keep(operators(&[])), ("keep", "")),
        (Policy::new().keep(operators(&["m m"])), ("keep", "m m")),
        (Policy::new().budget(Budget::Bytes(0)), ("budget", "0GiB")),
        (
            Policy::new().budget(Budget::Percent(f64::NAN)),
            ("budget", "NaN%"),
        ),
    ] {
        assert_eq!(built.check().unwrap_err().to_string(), refusal(&[entry]));
    }
}

#[test]
fn unknown_options_get_advice() {
    assert!(refusal(&[("evrey", "2")]).contains("did you mean `every`?"));
    assert!(refusal(&[("preserve_rng_state", "false")]).contains("wrong gradients"));
}

#[test]
fn a_conflict_names_both_options() {
    for other in ["every", "first"] {
        let message = refusal(&[(other, "2"), ("budget", "25%")]);
        assert!(message.starts_with(&format!("`budget` conflicts with `{other}`")));
    }
    assert!(Policy::parse([("every", "1"), ("group", "4")]).is_ok());
}

#[test]
fn a_higher_source_drops_only_what_contradicts_it() {
    let below = Policy::new().every(2).keep(Keep::Matmul);
    let above = Policy::new().group(Group::Sqrt);
    assert_eq!(
        below.overridden_by(&above),
        above.clone().keep(Keep::Matmul)
    );
}

#[test]
fn a_budget_combines_with_keep_group_and_offload() {
    let others = Policy::new()
        .keep(Keep::Matmul)
        .group(Group::Sqrt)
        .offload(Offload::Disk);
    let budget = Policy::new().budget(Budget::Percent(25.0));
    let all = others.clone().budget(Budget::Percent(25.0));
    assert_eq!(all.check(), Ok(()));
    assert_eq!(others.overridden_by(&budget), all);
    assert_eq!(budget.overridden_by(&others), all);
}
