//! For tests that read or limit the whole process.

#![cfg(target_os = "linux")]

use std::process::Command;
use std::{env, fs, thread};

pub(crate) const KIB: usize = 1 << 10;
pub(crate) const MIB: usize = 1 << 20;

pub(crate) fn in_own_process(body: impl FnOnce()) {
    const IS_CHILD: &str = "IS_POOL_TEST_CHILD";
    if env::var_os(IS_CHILD).is_some() {
        tch::set_num_threads(1);
        return body();
    }
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap()])
        .env(IS_CHILD, "1")
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(printed.contains("ok. 1 passed"), "{printed}");
}

/// One of the process's sizes, in bytes.
pub(crate) fn status(name: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(name));
    let kibibytes = line.unwrap().trim_end_matches("kB").trim();
    kibibytes.parse::<usize>().unwrap() * KIB
}

/// As `ulimit -v` does, lets the process map so many more bytes.
pub(crate) fn limit_addresses(more_bytes: usize) {
    let most = (status("VmSize:") + more_bytes) as libc::rlim_t;
    let limit = libc::rlimit {
        rlim_cur: most,
        rlim_max: most,
    };
    // SAFETY: the pointer is to a valid `rlimit`.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &limit) }, 0);
}
