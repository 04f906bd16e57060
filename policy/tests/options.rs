//! Reading, checking and combining options.

use tch_checkpoint_policy::{Budget, Group, Keep, Offload, Policy};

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
        .offload(Offload::Disk);
    let entries = [
        ("first", "6"),
        ("group", "sqrt"),
        ("keep", "aten::mm, torch.ops.aten.bmm.default"),
        ("offload", "disk"),
    ];
    assert_eq!(Policy::parse(entries).unwrap(), built);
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
        assert_eq!(policy.entries(), [("budget", text.to_owned())]);
    }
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
    assert!(Policy::new().every(0).check().is_err());
}

#[test]
fn unknown_options_get_advice() {
    assert!(refusal(&[("evrey", "2")]).contains("did you mean `every`?"));
    assert!(refusal(&[("preserve_rng_state", "false")]).contains("wrong gradients"));
}

#[test]
fn a_conflict_names_both_options() {
    let message = refusal(&[("offload", "host"), ("budget", "25%")]);
    assert!(message.starts_with("`budget` conflicts with `offload`"));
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
