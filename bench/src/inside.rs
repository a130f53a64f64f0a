//! The programs that the benchmarks run in a sandbox: `holdpen-bench inside JOB [NUMBER…]`.
//! Each hog stops by itself, and notes how far it got in the file `progress`, which outlives a kill.

use std::fs::File;
use std::io::{Read, Write, stdin};
use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use rustix::time::{ClockId, clock_gettime};

pub const MIB: u64 = 1 << 20;
const HOG_MIB: u64 = 200;

pub fn main(job: &str, numbers: &[u64]) -> Result<()> {
    let (start, block) = (Instant::now(), vec![1; MIB as usize]);
    let connect = |port: u64| TcpStream::connect((Ipv4Addr::LOCALHOST, port as u16));
    let greet = |port: u64| {
        let mut stream = connect(port)?;
        stream.write_all(&0u64.to_be_bytes())?;
        stream.read_exact(&mut [0]).map(|()| stream)
    };
    match (job, numbers) {
        ("download", [port, bytes]) => {
            let (mut stream, mut buffer) = (connect(*port)?, block);
            stream.write_all(&bytes.to_be_bytes())?;
            stream.shutdown(std::net::Shutdown::Write)?;
            while stream.read(&mut buffer)? > 0 {}
        }
        ("connect", [port, count]) => (0..*count).try_for_each(|_| greet(*port).map(drop))?,
        ("hold", [port, count]) => {
            let _open: Vec<TcpStream> = (0..*count).map(|_| greet(*port)).collect::<Result<_, _>>()?;
            println!("open");
            stdin().read_line(&mut String::new())?;
        }
        ("requests" | "events" | "bulk" | "streams", [port, count]) => {
            return crate::tls_client::main(job, *port as u16, *count);
        }
        ("memory", [slot]) => {
            let mut held = Vec::new();
            fill(*slot, |_| {
                held.push(block.clone());
                Ok(())
            })?;
        }
        ("shm" | "file" | "unlinked", [slot]) => {
            let path = format!("{}/hog{slot}", if job == "shm" { "/dev/shm" } else { "." });
            let mut file = File::create(&path)?;
            if job == "unlinked" {
                std::fs::remove_file(path)?;
            }
            fill(*slot, |_| file.write_all(&block))?;
        }
        ("files", [slot]) => fill(*slot, |step| {
            (0..64)
                .try_for_each(|part| std::fs::write(format!("hog{slot}-{step}-{part}"), &block[..16 << 10]))
        })?,
        ("children", [slot]) => {
            let (mut children, progress) = (0, progress()?);
            for _ in 0..500 {
                let child = Command::new(std::env::current_exe()?).args(["inside", "spin", "5"]).output()?;
                children += String::from_utf8(child.stdout)?.lines().next().unwrap_or("0").parse::<u64>()?;
                progress.write_all_at(&(children + cpu_micros()).to_be_bytes(), slot * 8)?;
            }
        }
        ("spin", [milliseconds]) => {
            while cpu_micros() < milliseconds * 1000 {}
            println!("{}", cpu_micros());
        }
        _ => bail!("there is no job {job} with these numbers"),
    }
    println!("{}", start.elapsed().as_secs_f64());
    Ok(())
}

fn fill(slot: u64, mut add_a_mebibyte: impl FnMut(u64) -> std::io::Result<()>) -> Result<()> {
    let progress = progress()?;
    for step in 1..=HOG_MIB {
        add_a_mebibyte(step)?;
        progress.write_all_at(&(step * MIB).to_be_bytes(), slot * 8)?;
    }
    sleep(Duration::from_secs(5));
    Ok(())
}

fn progress() -> std::io::Result<File> {
    File::options().write(true).open("progress")
}

fn cpu_micros() -> u64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    (time.tv_sec * 1_000_000 + time.tv_nsec / 1000).cast_unsigned()
}
