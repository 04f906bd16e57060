//! Every byte outside the edits stays.

use crate::project::{LIB, MODEL, Project};

#[test]
fn a_formatted_file_stays_formatted_both_ways() {
    let project = Project::with(MODEL);
    project.write("rustfmt.toml", "max_width = 98\nhard_tabs = true\n");
    project.write(LIB, &MODEL.replace("    ", "\t"));
    project.commit();
    assert!(project.is_formatted(LIB));
    project.edit("--every 2");
    assert!(
        project.is_formatted(LIB)
            && project
                .read(LIB)
                .contains("=\n\t\t\t\ttch_checkpoint::recompute!")
    );
    project.edit("--undo");
    assert_eq!(project.git("diff src"), "");
}

#[test]
fn any_other_file_is_never_reformatted() {
    let plain = MODEL.replace("pub struct Tensor;", "pub  struct Tensor;");
    let project = Project::with(&plain);
    project.edit("");
    let call = "layer.forward(hidden_state, attention_mask)";
    let expected = plain
        .replace(
            "layer in &self.layers",
            "(turn, layer) in tch_checkpoint::layers!(&self.layers)",
        )
        .replace(call, &format!("tch_checkpoint::recompute!(turn, {call})"));
    assert_eq!(project.read(LIB), expected);
}

#[test]
fn each_way_of_saving_a_file_survives() {
    let ways: [fn(&str) -> String; 5] = [
        |text| text.replace('\n', "\r\n"),
        |text| format!("\u{feff}{text}"),
        |text| format!("#!/usr/bin/env run-rust\n{text}"),
        |text| text.trim_end().to_owned(),
        |text| text.replace("    ", "\t"),
    ];
    // This adds a line, which must be saved in the same way, and leaves rustfmt nothing to do.
    let flags = "- --types Layer";
    let project = Project::empty();
    let expected = project.pipe(flags, MODEL).exits(0).stdout;
    for save in ways {
        let rewritten = project.pipe(flags, &save(MODEL)).exits(0).stdout;
        assert_eq!(rewritten, save(&expected));
        let reflowed = project.pipe("-", &rewritten).exits(0).stdout;
        assert_eq!(
            project.pipe("- --undo", &reflowed).exits(0).stdout,
            save(MODEL)
        );
    }
    let crlf = project.pipe("-", &ways[0](MODEL)).exits(0).stdout;
    assert_eq!(crlf, ways[0](&project.pipe("-", MODEL).stdout));
}
