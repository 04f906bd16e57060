//! What each release wrote into users' sources. These fixtures are never edited.

use crate::project::{LIB, MANIFEST, ON_TCH, Project};

#[test]
fn what_0_1_wrote_is_undone() {
    let rewritten = [
        include_str!("../release_0_1/calls.rs"),
        include_str!("../release_0_1/attributes.rs"),
        include_str!("../release_0_1/reentrant.rs"),
    ];
    let plain = include_str!("../release_0_1/plain.rs");
    for text in rewritten {
        assert_ne!(text, plain);
        let project = Project::with(text);
        // They were formatted in this edition's style.
        project.write("Cargo.toml", &(MANIFEST.replace("2021", "2024") + ON_TCH));
        project.commit();
        project.edit("--undo");
        assert_eq!(project.read(LIB), plain);

        // It was not committed.
        project.commit();
        project.write(LIB, text);
        std::fs::remove_dir_all(project.path(".git/checkpoint-rewrite")).unwrap();
        project.edit("--undo");
        project.assert_untouched();
    }
}
