use std::fs;

use super::*;

fn read(files: &[(&str, &str)]) -> Crate {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let file = folder.path().join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, text).unwrap();
    }
    Crate::read(folder.path(), &folder.path().join("lib.rs")).unwrap()
}

/// `a` imports `b`, whose text is given.
fn circle_with(b: &str) -> Option<String> {
    let root = "mod a; mod b; mod c; pub use a::{One as Renamed, two}; pub use crate::c::*;";
    let files = [
        ("lib.rs", root),
        ("a.rs", "use crate::b::B; pub struct One; pub fn two() {}"),
        ("b/mod.rs", b),
        ("b/inner.rs", "use super::super::a::One;"),
        ("c.rs", "pub struct Three(crate::a::One);"),
    ];
    circle_within(&read(&files), &["crate"])
}

#[test]
fn a_circle_is_named_with_its_imports() {
    assert_eq!(
        circle_with("use crate::a::One;").unwrap(),
        "the modules of `crate` form a circle: a -> b -> a\n    \
         a imports b: `crate::b::B` in a.rs\n    \
         b imports a: `crate::a::One` in b/mod.rs"
    );
}

#[test]
fn each_way_to_name_a_module_closes_the_circle() {
    for text in [
        "use crate::{a::{self as other}};",
        "use super::a::*;",
        "use crate::Renamed;",
        "use crate as root; fn f(_: root::Renamed) {}",
        "use crate::*; fn f(_: Renamed) {}",
        "fn f() { crate::two() }",
        "fn f() -> Vec<super::a::One> { use std::vec; vec![] }",
        r#"fn f() { println!("{:?}", (1, crate::a::two())) }"#,
        "mod inner;",
        r#"#[path = "inner.rs"] mod other;"#,
        "mod inline { use crate::a::One; }",
    ] {
        let circle = circle_with(text).unwrap_or_default();
        assert!(circle.contains(": a -> b -> a\n"), "{text}");
    }
    let circle = circle_with("use crate::Three;").unwrap();
    assert!(circle.contains(": a -> b -> c -> a\n"), "{circle}");
}

#[test]
fn a_name_that_only_looks_like_a_module_is_no_import() {
    for text in [
        "mod a { pub struct One; } use self::a::One; fn f(_: a::One) {}",
        "use other::a; fn f(_: a::One) {}",
        "use crate::*; fn f(a: u8) -> u8 { a }",
        "/// See [`crate::a::One`].\nconst TEXT: &str = \"crate::a::One\";",
    ] {
        assert_eq!(circle_with(text), None, "{text}");
    }
}

#[test]
fn a_circle_inside_a_module_is_found_through_its_re_exports() {
    let source = read(&[
        ("lib.rs", "mod find;"),
        ("find.rs", "mod loops; mod walk; use walk::Walker;"),
        ("find/loops.rs", "use super::Walker; pub struct Loop;"),
        ("find/walk.rs", "pub struct Walker(super::loops::Loop);"),
    ]);
    assert_eq!(circle_within(&source, &["crate"]), None);
    let circle = circle_within(&source, &["crate", "find"]).unwrap();
    assert!(circle.contains(": loops -> walk -> loops\n"), "{circle}");
}

#[test]
fn crates_without_a_circle_can_make_one_of_their_folders() {
    let circle = |policy| {
        let pairs = [
            ("/top/runtime/Cargo.toml", "/top/runtime/bridge"),
            ("/top/runtime/Cargo.toml", "/top/macros"),
            ("/top/macros/Cargo.toml", policy),
        ];
        let pairs = pairs.map(|(manifest, folder)| (Path::new(manifest), Path::new(folder)));
        circle_of_folders(Path::new("/top"), &pairs)
    };
    assert_eq!(circle("/top/policy"), None);
    let circle = circle("/top/runtime/policy").unwrap();
    assert!(
        circle.contains(": macros -> runtime -> macros\n"),
        "{circle}"
    );
}

#[test]
fn a_child_that_uses_its_parents_type_makes_a_circle_of_files() {
    let circle = |child| {
        let parent = "mod child; pub use self::child::Child; pub struct Parent;";
        let files = [
            ("lib.rs", "mod tape;"),
            ("tape.rs", parent),
            ("tape/child.rs", child),
        ];
        circle_of_files(&read(&files))
    };
    assert_eq!(circle("pub struct Child;"), None);
    let circle = circle("pub struct Child(super::Parent);").unwrap();
    assert!(
        circle.contains(": tape.rs -> tape/child.rs -> tape.rs\n"),
        "{circle}"
    );
}

/// The breaches of a runtime in which one folder has this text.
fn breaches_in(folder: &str, text: &str) -> String {
    let root = "mod add_ons; mod base; mod graph; mod offload; mod site; mod storage; \
                pub use storage::Account; pub fn checkpoint() {}";
    let file = format!("{folder}.rs");
    let files = [
        ("lib.rs", root),
        ("add_ons.rs", "use crate::offload::Queue;"),
        ("base.rs", "use tch_checkpoint_bridge::{Device, Schema};"),
        ("graph.rs", ""),
        ("offload.rs", "pub struct Queue(crate::storage::Account);"),
        ("site.rs", "use crate::add_ons::ALL;"),
        (
            "storage.rs",
            "pub struct Account(tch::Tensor, crate::base::Place);",
        ),
        (&file, text),
    ];
    breaches_of_layers(&read(&files)).join("\n")
}

#[test]
fn a_folder_of_the_core_imports_only_those_before_it() {
    let breaches = |text| breaches_in("graph", text);
    assert_eq!(breaches("use crate::base::Place;"), "");
    assert!(breaches("use crate::Account;").starts_with("`graph` imports `storage`"));
    assert!(breaches("use crate::checkpoint;").starts_with("`graph` imports `checkpoint`"));
    let stray = read(&[("lib.rs", "mod held; mod inline {}"), ("held.rs", "")]);
    let problems = breaches_of_layers(&stray);
    assert!(matches!(&problems[..], [one] if one.starts_with("`held` is neither")));
}

#[test]
fn the_core_never_names_an_add_on() {
    for folder in ["storage", "site"] {
        let problem = breaches_in(folder, "use crate::offload::Queue;");
        assert!(problem.contains("names the add-on `offload`"), "{folder}");
    }
    let problem = breaches_in("storage", "use crate::add_ons::ALL;");
    assert!(problem.starts_with("`storage` imports `add_ons`"));
}

#[test]
fn the_lowest_folders_name_no_tensor() {
    let breaches = |text: &str| breaches_in("graph", text);
    let alias = "use tch_checkpoint_bridge as bridge;";
    assert_eq!(
        breaches(&format!("{alias} type A = bridge::Result<tch::Kind>;")),
        ""
    );
    for text in [
        "fn f(_: &tch::Tensor) {}",
        "use tch_checkpoint_bridge::{Device, Storage};",
        &format!("{alias} type A = bridge::Dense;"),
    ] {
        let problem = breaches(text);
        assert!(
            problem.starts_with("`graph` must work without tensors"),
            "{text}"
        );
    }
}

#[test]
fn this_checkout_imports_one_way() {
    check().unwrap();
}
