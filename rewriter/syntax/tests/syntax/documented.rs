use tch_checkpoint_syntax::snapshot::expand;

#[test]
fn generated_code_is_as_reviewed() {
    let source = std::fs::read_to_string("tests/fixtures/encoder.rs").unwrap();
    insta::assert_snapshot!(expand(&source).unwrap());
}
