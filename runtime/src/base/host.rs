//! How much more memory the system lets this process take.

use std::fs;
use std::path::Path;

/// Each version's folder, and its files for the limit and the use.
const CGROUPS: [[&str; 3]; 2] = [
    ["sys/fs/cgroup", "memory.max", "memory.current"],
    [
        "sys/fs/cgroup/memory",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
    ],
];

/// What the machine has available, and each cgroup around the process. Only Linux says.
pub(crate) fn free_bytes(root: &Path) -> Option<usize> {
    let read = |file: &Path| fs::read_to_string(file).unwrap_or_default();
    let mut free = 1024 * field(&read(&root.join("proc/meminfo")), "MemAvailable:")?;
    for line in read(&root.join("proc/self/cgroup")).lines() {
        let [folder, limit, usage] = match line.split(':').nth(1) {
            Some("") => CGROUPS[0],
            Some(controllers) if controllers.contains("memory") => CGROUPS[1],
            _ => continue,
        };
        for group in Path::new(line.split_once(":/")?.1).ancestors() {
            let read = |file| read(&root.join(folder).join(group).join(file));
            let number = |file| read(file).trim().parse::<usize>().ok();
            // The system gives up its cache of files before it kills.
            let cache = field(&read("memory.stat"), "inactive_file").unwrap_or(0);
            if let Some((limit, usage)) = number(limit).zip(number(usage)) {
                free = free.min(limit.saturating_sub(usage.saturating_sub(cache)));
            }
        }
    }
    Some(free)
}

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
