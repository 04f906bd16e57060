//! How much memory this process has, and how much more the system lets it take.

use std::fs;
use std::path::Path;

/// Where one version of Linux's control groups keeps a group's figures.
struct CgroupFiles {
    folder: &'static str,
    limit: &'static str,
    usage: &'static str,
}

const CGROUP_V1: CgroupFiles = CgroupFiles {
    folder: "sys/fs/cgroup/memory",
    limit: "memory.limit_in_bytes",
    usage: "memory.usage_in_bytes",
};
const CGROUP_V2: CgroupFiles = CgroupFiles {
    folder: "sys/fs/cgroup",
    limit: "memory.max",
    usage: "memory.current",
};

/// The least that the machine or any control group around the process has free. Only Linux says.
///
/// `root` is the root of the file system, which a test replaces.
pub(crate) fn free_bytes(root: &Path) -> Option<usize> {
    let available_kib = field(&read(&root.join("proc/meminfo")), "MemAvailable:")?;
    let mut free = 1024 * available_kib;
    // Each line is `number:controllers:/group`, and version 2 names no controllers.
    for line in read(&root.join("proc/self/cgroup")).lines() {
        let files = match line.split(':').nth(1) {
            Some("") => CGROUP_V2,
            Some(controllers) if controllers.contains("memory") => CGROUP_V1,
            _ => continue,
        };
        let (_, own_group) = line.split_once(":/")?;
        for group in Path::new(own_group).ancestors() {
            let folder = root.join(files.folder).join(group);
            if let Some(free_in_group) = free_in_group(&folder, &files) {
                free = free.min(free_in_group);
            }
        }
    }
    Some(free)
}

/// The most addresses that the process may map, if `ulimit -v` has set that.
pub(crate) fn address_limit(root: &Path) -> Option<usize> {
    field(&read(&root.join("proc/self/limits")), "Max address space")
}

/// What the process has at one moment, in bytes.
pub(crate) struct ProcessSize {
    pub(crate) resident: usize,
    /// The most that has been resident since the process began.
    pub(crate) highest_resident: usize,
    pub(crate) addresses: usize,
}

impl ProcessSize {
    /// Only Linux says.
    pub(crate) fn now() -> Option<Self> {
        let status = read(Path::new("/proc/self/status"));
        Some(Self {
            resident: 1024 * field(&status, "VmRSS:")?,
            highest_resident: 1024 * field(&status, "VmHWM:").unwrap_or(0),
            addresses: 1024 * field(&status, "VmSize:")?,
        })
    }
}

/// What a control group has left, if it has a limit.
fn free_in_group(folder: &Path, files: &CgroupFiles) -> Option<usize> {
    let number_in = |file| read(&folder.join(file)).trim().parse::<usize>().ok();
    let (limit, usage) = (number_in(files.limit)?, number_in(files.usage)?);
    // The system gives up its cache of files before it kills a process.
    let file_cache = field(&read(&folder.join("memory.stat")), "inactive_file").unwrap_or(0);
    Some(limit.saturating_sub(usage.saturating_sub(file_cache)))
}

fn read(file: &Path) -> String {
    fs::read_to_string(file).unwrap_or_default()
}

/// The number on the line that starts with `name`.
fn field(text: &str, name: &str) -> Option<usize> {
    let rest = text.lines().find_map(|line| line.strip_prefix(name))?;
    rest.split_whitespace().next()?.parse().ok()
}

#[test]
fn the_tightest_limit_around_the_process_counts() {
    let root = tempfile::tempdir().unwrap();
    let write = |file: &str, text: &str| {
        let path = root.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    };
    assert_eq!(free_bytes(root.path()), None);
    write("proc/meminfo", "MemFree: 1 kB\nMemAvailable:    1000 kB\n");
    write("proc/self/cgroup", "0::/job/step\n");
    write("sys/fs/cgroup/job/step/memory.max", "max\n");
    write("sys/fs/cgroup/job/step/memory.current", "100\n");
    assert_eq!(free_bytes(root.path()), Some(1_024_000));
    write("sys/fs/cgroup/job/memory.max", "5000\n");
    write("sys/fs/cgroup/job/memory.current", "3000\n");
    write(
        "sys/fs/cgroup/job/memory.stat",
        "anon 5\ninactive_file 700\n",
    );
    assert_eq!(free_bytes(root.path()), Some(2700));
    write("proc/self/cgroup", "4:cpu:/other\n3:memory:/old\n");
    write("sys/fs/cgroup/memory/old/memory.limit_in_bytes", "900\n");
    write("sys/fs/cgroup/memory/old/memory.usage_in_bytes", "400\n");
    assert_eq!(free_bytes(root.path()), Some(500));
}
