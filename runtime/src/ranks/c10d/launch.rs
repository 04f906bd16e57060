//! Reads a rank's place from the environment, as `torchrun` sets it.

use std::collections::BTreeMap;
use std::env;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs, UdpSocket};
use std::num::NonZeroU16;
use std::str::FromStr;
use std::time::Duration;

use parking_lot::Mutex;
use tch_checkpoint_c10d::{Meeting, Transport};

pub(super) fn meeting(timeout: Duration) -> Result<Meeting, String> {
    // A store outlives a group, and the launcher's outlives a restart, so each has its own keys.
    static GROUPS: Mutex<BTreeMap<SocketAddr, usize>> = Mutex::new(BTreeMap::new());
    if timeout.as_millis() == 0 {
        return Err("the timeout must be a millisecond or more".into());
    }
    let rank: u16 = variable("RANK", "this rank's number, from 0")?;
    let size: NonZeroU16 = variable("WORLD_SIZE", "the number of ranks")?;
    if rank >= size.get() {
        return Err(format!(
            "RANK is {rank}, but must be below WORLD_SIZE, which is {size}"
        ));
    }
    let store = store_address()?;
    let restarts = env::var("TORCHELASTIC_RESTART_COUNT").unwrap_or_default();
    let mut meeting = Meeting {
        store,
        prefix: format!("tch-checkpoint/{restarts}/"),
        rank,
        size: size.get(),
        timeout,
    };
    let groups = &mut *GROUPS.lock();
    let is_served = env::var("TORCHELASTIC_USE_AGENT_STORE").is_ok_and(|text| text == "True");
    if rank == 0 && !is_served && !groups.contains_key(&store) {
        serve_store(&meeting)?;
    }
    let number = groups.entry(store).or_default();
    *number += 1;
    meeting.prefix += &number.to_string();
    Ok(meeting)
}

fn serve_store(meeting: &Meeting) -> Result<(), String> {
    let refusal = |cause: String| {
        format!(
            "rank 0 cannot listen on {} ({cause}); set MASTER_ADDR to an address of its machine, \
             and MASTER_PORT to a free port",
            meeting.store
        )
    };
    let listener = TcpListener::bind(meeting.store).map_err(|error| refusal(error.to_string()))?;
    meeting
        .serve_store(listener)
        .map_err(|error| refusal(error.0))
}

/// Gloo listens on the address from which this machine reaches the store, unless it is told where.
pub(super) fn gloo(store: SocketAddr) -> Result<Transport, String> {
    if let Ok(name) = env::var("GLOO_SOCKET_IFNAME")
        && !name.is_empty()
    {
        return Ok(Transport::GlooOnInterface(name));
    }
    if store.ip().is_loopback() {
        return Ok(Transport::GlooOnAddress(store.ip()));
    }
    // Connecting a datagram socket sends nothing, and only chooses the route.
    let any = if store.is_ipv4() {
        "0.0.0.0:0"
    } else {
        "[::]:0"
    };
    let socket = UdpSocket::bind(any).and_then(|socket| socket.connect(store).map(|()| socket));
    match socket.and_then(|socket| socket.local_addr()) {
        Ok(own) => Ok(Transport::GlooOnAddress(own.ip())),
        Err(error) => Err(format!(
            "there is no route to MASTER_ADDR, {store} ({error})"
        )),
    }
}

fn store_address() -> Result<SocketAddr, String> {
    let host: String = variable("MASTER_ADDR", "the address of rank 0's machine")?;
    let port: NonZeroU16 = variable("MASTER_PORT", "a free port on rank 0's machine")?;
    let addresses = (host.trim_matches(['[', ']']), port.get()).to_socket_addrs();
    let addresses =
        addresses.map_err(|error| format!("MASTER_ADDR cannot be `{host}`: {error}"))?;
    // A name may have several, and all ranks must choose the same.
    addresses
        .min()
        .ok_or_else(|| format!("MASTER_ADDR is `{host}`, which has no address"))
}

fn variable<T: FromStr>(name: &str, meaning: &str) -> Result<T, String> {
    let text = env::var_os(name).unwrap_or_default();
    match text.to_string_lossy().trim() {
        "" => Err(format!(
            "{name} is not set; start the program with `torchrun --no-python`, or set it to {meaning}"
        )),
        text => text
            .parse()
            .map_err(|_| format!("{name} cannot be `{text}`; set it to {meaning}")),
    }
}
