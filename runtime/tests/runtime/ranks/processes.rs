//! Starts the calling test again as each of several ranks, on the loopback address.

use std::fs::File;
use std::io::{Read, Seek};
use std::net::TcpListener;
use std::process::{Child, Command};
use std::time::{Duration, Instant};
use std::{env, thread};

const IS_A_RANK: &str = "TCH_CHECKPOINT_TEST_IS_A_RANK";
const DEADLINE: Duration = Duration::from_secs(180);

/// Runs `program` in `size` processes that have `torchrun`'s variables. Each must pass, unless it is
/// the one that `is_lost`, which is ended once the others have.
pub(super) fn on_processes(size: usize, is_lost: fn(usize) -> bool, program: impl FnOnce()) {
    if env::var_os(IS_A_RANK).is_some() {
        tch::set_num_threads(1);
        return program();
    }
    let port = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port();
    let mut ranks = Vec::from_iter((0..size).map(|rank| Process::start(rank, size, port)));
    let start = Instant::now();
    for (number, rank) in ranks.iter_mut().enumerate().filter(|(it, _)| !is_lost(*it)) {
        while rank.child.try_wait().unwrap().is_none() && start.elapsed() < DEADLINE {
            thread::sleep(Duration::from_millis(20));
        }
        let (status, mut output) = (rank.child.try_wait().unwrap(), String::new());
        rank.output.rewind().unwrap();
        rank.output.read_to_string(&mut output).unwrap();
        println!("rank {number}: {output}");
        assert!(
            status.expect("the deadline has passed").success(),
            "{status:?}"
        );
        assert!(output.contains(" 1 passed"));
    }
}

struct Process {
    child: Child,
    output: File,
}

impl Process {
    fn start(rank: usize, size: usize, port: u16) -> Self {
        let output = tempfile::tempfile().unwrap();
        let mut test = Command::new(env::current_exe().unwrap());
        test.args([thread::current().name().unwrap(), "--exact", "--nocapture"]);
        test.env(IS_A_RANK, "yes").env("MASTER_ADDR", "127.0.0.1");
        test.env("MASTER_PORT", port.to_string());
        test.env("RANK", rank.to_string())
            .env("WORLD_SIZE", size.to_string());
        test.env_remove("GLOO_SOCKET_IFNAME")
            .env_remove("TORCHELASTIC_USE_AGENT_STORE");
        test.stdout(output.try_clone().unwrap())
            .stderr(output.try_clone().unwrap());
        let child = test.spawn().unwrap();
        Self { child, output }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

/// The local addresses of the sockets on which this process listens, as the kernel writes them.
#[cfg(target_os = "linux")]
pub(super) fn listening_addresses() -> Vec<String> {
    use std::fs;
    const LISTENING: &str = "0A";
    let files = fs::read_dir("/proc/self/fd").unwrap().flatten();
    let own = Vec::from_iter(files.filter_map(|file| fs::read_link(file.path()).ok()));
    let tables = ["tcp", "tcp6"].map(|it| fs::read_to_string(format!("/proc/self/net/{it}")));
    let address = |line: &str| {
        let fields = Vec::from_iter(line.split_whitespace());
        let is_own = own.contains(&format!("socket:[{}]", fields[9]).into());
        (is_own && fields[3] == LISTENING).then(|| fields[1].split(':').next().unwrap().to_owned())
    };
    let lines = tables.iter().flatten().flat_map(|table| table.lines());
    lines.filter_map(address).collect()
}
