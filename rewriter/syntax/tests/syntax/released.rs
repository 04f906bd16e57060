//! What each release wrote into users' sources. These fixtures are never edited.

use tch_checkpoint_syntax::source::undo;

#[test]
fn what_0_1_wrote_is_undone() {
    let rewritten = [
        include_str!("../fixtures/release_0_1/calls.rs"),
        include_str!("../fixtures/release_0_1/attributes.rs"),
        include_str!("../fixtures/release_0_1/reentrant.rs"),
    ];
    let plain = include_str!("../fixtures/release_0_1/plain.rs");
    for text in rewritten {
        assert_ne!(text, plain);
        assert_eq!(undo(text).unwrap(), plain);
    }
}
