//! HAProxy, with nothing to do but check the health of its servers.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use flotilla_e2e::sandbox;

use super::web_server::{HAPROXY_PATH, PORT};
use crate::usage::Process;

const STATS: &str = "127.0.0.1:8404";

/// It runs until it is dropped.
pub struct Haproxy(Child);

impl Haproxy {
    /// Each of `pools` becomes a `backend`.
    pub fn start(pools: impl Iterator<Item = [Ipv4Addr; 3]>, period: Duration) -> Self {
        // One thread and few connections are its cheapest settings. By default it makes room for as many as it may open.
        let mut config = format!(
            "global
                nbthread 1
                maxconn 100
                stats socket ipv4@{STATS}
            defaults
                mode http
                timeout connect 1s
                timeout check 1s
                timeout server 1s
                option httpchk GET {HAPROXY_PATH}
                default-server check inter {}s rise 1 fall 1\n",
            period.as_secs()
        );
        for (index, pool) in pools.enumerate() {
            config += &format!("backend item-{index}\n");
            config.extend(pool.map(|address| format!("server {address} {address}:{PORT}\n")));
        }
        let file = sandbox::scratch_dir().join("haproxy.cfg");
        std::fs::write(&file, config).expect("the sandbox is writable");
        // Debian keeps it off an ordinary user's PATH.
        let path = std::env::var("PATH").unwrap_or_default() + ":/usr/sbin";
        let mut command = Command::new("haproxy");
        command
            .env("PATH", path)
            .args(["-db", "-f"])
            .arg(file)
            .stdin(Stdio::null());
        Self(command.spawn().expect("Debian's haproxy is installed"))
    }

    /// Returns how many servers passed their last check.
    pub fn passing(&self) -> std::io::Result<usize> {
        let (mut socket, mut table) = (TcpStream::connect(STATS)?, String::new());
        socket.write_all(b"show stat\n")?;
        socket.read_to_string(&mut table)?;
        Ok(table.lines().filter(|row| row.contains("L7OK")).count())
    }
}

impl Process for Haproxy {
    fn process_id(&self) -> u32 {
        self.0.id()
    }
}

impl Drop for Haproxy {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}
