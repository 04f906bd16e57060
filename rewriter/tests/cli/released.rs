//! What each release wrote into users' sources. These fixtures are never edited.

use crate::project::{LIB, Project};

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
        project.edit("--undo");
        assert_eq!(project.read(LIB), plain);
    }
}
