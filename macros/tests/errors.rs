//! Each mistake gives one message, at its own span, that says what to write instead.

#[test]
fn compile_errors() {
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");
}
