//! `cargo xtask dry`, and starting any program on dry CUDA.

use std::env;
use std::ffi::OsString;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::built::Built;
use crate::command::Run;
use crate::setup::Setup;

const SEARCH_PATH: &str = "LD_LIBRARY_PATH";
const PIN_LIMIT: &str = "TCH_CHECKPOINT_PIN_LIMIT";

pub(crate) fn run(setup: &Setup, program: &Path, arguments: &[OsString]) -> Result<()> {
    let python = setup.python().filter(|_| program == "python");
    let built = Built::workspace(setup.cargo())?;
    let mut command = built.with_libtorch(python.unwrap_or(program))?;
    preload(&built, &mut command)?.args(arguments).run()
}

/// Makes dry CUDA answer the command, and the programs that it starts.
pub fn preload<'a>(built: &Built, command: &'a mut Command) -> Result<&'a mut Command> {
    let library = built.path("dry_cuda")?;
    let folder = library.with_file_name("dry-cuda");
    fs::create_dir_all(&folder)?;
    // libtorch opens the driver's libraries by these names.
    for name in ["libcuda.so.1", "libnvidia-ml.so.1"] {
        let target = Path::new("..").join(library.file_name().unwrap_or_default());
        match symlink(target, folder.join(name)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            linked => linked.with_context(|| format!("cannot write to {}", folder.display()))?,
        }
    }
    let set = command.get_envs().find(|(name, _)| *name == SEARCH_PATH);
    let others = set.and_then(|(_, value)| value.map(OsString::from));
    let others = others.or_else(|| env::var_os(SEARCH_PATH));
    let others = others.iter().flat_map(env::split_paths);
    command.env(
        SEARCH_PATH,
        env::join_paths([folder].into_iter().chain(others))?,
    );
    // Dry CUDA's pinned pages take no memory, so what this machine has free must not bound them.
    if env::var_os(PIN_LIMIT).is_none() {
        command.env(PIN_LIMIT, "2TiB");
    }
    // By name, since the loader would split a path at a space.
    Ok(command.env("LD_PRELOAD", "libcuda.so.1"))
}
