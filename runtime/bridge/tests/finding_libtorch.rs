//! The build script's choice of libtorch, on folders laid out like the real ones.

#[path = "../build/libtorch.rs"]
mod libtorch;

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

use crate::libtorch::{Host, Libtorch};

const OLD_HEADER: &str = "include/torch/csrc/api/include/torch/version.h";
const NEW_HEADER: &str = "include/torch/headeronly/version.h";

struct Machine {
    folder: TempDir,
    variables: HashMap<&'static str, String>,
    /// The one Python that has torch, and what it answers.
    python: (&'static str, &'static str),
}

impl Machine {
    /// Linux, where `torch-sys` chose the libraries in this folder.
    fn with_libraries(folder: &str) -> Self {
        let machine = Self {
            folder: TempDir::new().unwrap(),
            variables: HashMap::new(),
            python: ("python3", "a warning\n0\n"),
        };
        let machine = machine.set("CARGO_CFG_TARGET_OS", "linux");
        machine.point("DEP_TCH_LIBTORCH_LIB", folder)
    }

    fn with_libtorch(version: (u32, u32)) -> Self {
        Self::with_libraries("torch/lib").headers("torch", OLD_HEADER, version)
    }

    fn headers(self, root: &str, header: &str, (major, minor): (u32, u32)) -> Self {
        let numbers =
            format!("#define TORCH_VERSION_MAJOR {major}\n#define TORCH_VERSION_MINOR {minor}\n");
        self.write(&format!("{root}/{header}"), &numbers)
    }

    fn write(self, file: &str, text: &str) -> Self {
        let file = self.path(file);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, text).unwrap();
        self
    }

    fn set(mut self, name: &'static str, value: &str) -> Self {
        self.variables.insert(name, value.to_owned());
        self
    }

    fn point(self, name: &'static str, folder: &str) -> Self {
        let folder = self.path(folder);
        self.set(name, folder.to_str().unwrap())
    }

    fn path(&self, path: &str) -> PathBuf {
        self.folder.path().join(path)
    }

    fn found(&self) -> Libtorch {
        Libtorch::find(self).unwrap().unwrap()
    }

    fn refusal(&self) -> String {
        let sentence = Libtorch::find(self).unwrap_err();
        sentence.replace(self.folder.path().to_str().unwrap(), "")
    }
}

impl Host for Machine {
    fn variable(&self, name: &str) -> Option<String> {
        self.variables.get(name).cloned()
    }

    fn evaluate(&self, python: &str, _script: &str) -> Option<String> {
        (python == self.python.0).then(|| self.python.1.to_owned())
    }
}

#[test]
fn a_downloaded_libtorch_has_its_headers_beside_its_libraries_and_the_new_abi() {
    let machine = Machine::with_libraries("out/libtorch/libtorch/lib");
    let machine = machine.headers("out/libtorch/libtorch", OLD_HEADER, (2, 4));
    let found = machine.found();
    assert_eq!(found.libraries, machine.path("out/libtorch/libtorch/lib"));
    assert_eq!(found.headers, machine.path("out/libtorch/libtorch/include"));
    assert_eq!((found.standard, found.cxx11_abi.as_str()), ("c++17", "1"));
}

#[test]
fn the_variables_rank_as_in_torch_sys() {
    let machine = Machine::with_libtorch((2, 4))
        .headers("root", OLD_HEADER, (2, 4))
        .headers("named", OLD_HEADER, (2, 4))
        .set("LIBTORCH_CXX11_ABI", "0")
        .point("LIBTORCH", "root");
    assert_eq!(machine.found().headers, machine.path("root/include"));
    assert_eq!(machine.found().cxx11_abi, "0");

    let machine = machine.point("LIBTORCH_INCLUDE", "named");
    assert_eq!(machine.found().headers, machine.path("named/include"));

    let machine = machine.set("LIBTORCH_CXX11_ABI", "1");
    let machine = machine.set("LIBTORCH_USE_PYTORCH", "1");
    assert_eq!(machine.found().headers, machine.path("torch/include"));
    assert_eq!(machine.found().cxx11_abi, "0");
}

#[test]
fn the_newest_libtorch_has_its_version_in_another_header() {
    let machine = Machine::with_libraries("torch/lib")
        .write(&format!("torch/{OLD_HEADER}"), "#pragma once\n")
        .headers("torch", NEW_HEADER, (2, 15));
    assert_eq!(machine.found().standard, "c++20");
}

#[test]
fn doc_only_needs_no_libtorch() {
    let mut machine = Machine::with_libraries("torch/lib").point("LIBTORCH", "nowhere");
    machine.variables.remove("DEP_TCH_LIBTORCH_LIB");
    assert!(Libtorch::find(&machine).unwrap().is_none());
}

#[test]
fn an_unsupported_version_is_named() {
    for (major, minor) in [(1, 13), (2, 16), (3, 4)] {
        assert_eq!(
            Machine::with_libtorch((major, minor)).refusal(),
            format!(
                "tch-checkpoint supports libtorch 2.0 to 2.15, but this build uses {major}.{minor}."
            )
        );
    }
}

#[test]
fn an_unsupported_platform_is_named() {
    let machine = Machine::with_libtorch((2, 4)).set("CARGO_CFG_TARGET_OS", "windows");
    assert_eq!(
        machine.refusal(),
        "tch-checkpoint builds for Linux (WSL too) and macOS, but not for windows."
    );
}

#[test]
fn missing_headers_come_with_the_remedy_that_works() {
    let machine = Machine::with_libraries("torch/lib");
    assert_eq!(
        machine.refusal(),
        "libtorch's headers are missing from /torch/include, so set LIBTORCH_INCLUDE to the \
         folder that holds their `include` folder."
    );
    assert_eq!(
        machine.set("LIBTORCH_USE_PYTORCH", "1").refusal(),
        "libtorch's headers are missing from /torch/include, so install a PyTorch that has them."
    );
}

#[test]
fn a_python_without_torch_is_named() {
    let machine = Machine::with_libtorch((2, 4)).set("LIBTORCH_USE_PYTORCH", "1");
    assert_eq!(
        machine.point("VIRTUAL_ENV", "venv").refusal(),
        "LIBTORCH_USE_PYTORCH is set, but `python` cannot import torch."
    );
}
