//! The gateway against a direct loopback connection.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;

use anyhow::{Context, Result};

use crate::Scene;
use crate::inside::MIB;
use crate::scene::{median, proportional_memory};

const BULK: u64 = 2048 * MIB;
const CONNECTIONS: u64 = 1000;
const ROUNDS: usize = 9;

/// Reads a number, and answers with one byte more than that.
pub fn serve() -> Result<u16> {
    let answer = |mut stream: TcpStream| -> std::io::Result<()> {
        let mut wanted = [0; 8];
        stream.read_exact(&mut wanted)?;
        let mut left = u64::from_be_bytes(wanted) + 1;
        let block = vec![1; left.min(MIB) as usize];
        while left > 0 {
            left -= stream.write(&block[..left.min(MIB) as usize])? as u64;
        }
        stream.read(&mut wanted).map(drop)
    };
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let port = listener.local_addr()?.port();
    std::thread::spawn(move || {
        listener.incoming().flatten().for_each(|stream| drop(std::thread::spawn(move || answer(stream))))
    });
    Ok(port)
}

pub fn measure(scene: &Scene) -> Result<()> {
    let port = serve()?;
    let through = format!("holdpen run --allowed-hosts localhost:{port} --");
    let both = |job: &str| -> Result<[f64; 2]> {
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..ROUNDS {
            for (prefix, times) in ["", &through].into_iter().zip(&mut times) {
                times.push(scene.output(&format!("{prefix} ./bench inside {job}"), &[])?.trim().parse()?);
            }
        }
        Ok(times.map(median))
    };
    println!("\nThe gateway, medians of {ROUNDS} rounds");
    let [direct, gateway] = both(&format!("download {port} {BULK}"))?.map(|time| (BULK / MIB) as f64 / time);
    println!("  bulk: {direct:.0} MiB/s direct, {gateway:.0} MiB/s through it, {:.2}x", gateway / direct);
    let [direct, gateway] =
        both(&format!("connect {port} {CONNECTIONS}"))?.map(|time| time * 1000.0 / CONNECTIONS as f64);
    println!("  a connection and a reply: {direct:.2} ms direct, {:.2} ms added", gateway - direct);

    let mut holder = scene.command(&format!("{through} ./bench inside hold {port} {CONNECTIONS}"), &[]);
    let mut holder = holder.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let mut said = BufReader::new(holder.stdout.take().context("no output")?).lines();
    said.next().context("the connections did not open")??;
    println!("  {CONNECTIONS} open connections: holdpen takes {:.1} MiB", proportional_memory(holder.id())?);
    Ok(holder.wait().map(drop)?)
}
