//! A host with a secret, against direct TLS on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use holdpen_intercept::authority;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::Scene;
use crate::inside::MIB;
use crate::scene::{median, proportional_memory};
use crate::tls_client::{read_head, seconds_now};

const KEY: &str = "sk-DummyValue0123456789abcdefghijklmnop";
const BULK: u64 = 1024 * MIB;
const STREAMS: u64 = 200;
const ROUNDS: usize = 7;

/// It answers only requests that have the real key. `/events/N` never ends.
fn answer(socket: TcpStream, settings: Arc<ServerConfig>) -> Result<()> {
    socket.set_nodelay(true)?;
    let mut stream = BufReader::new(StreamOwned::new(ServerConnection::new(settings)?, socket));
    loop {
        let head = read_head(&mut stream)?;
        ensure!(head.contains(KEY), "the key is missing");
        let (kind, count) =
            head.split(' ').nth(1).and_then(|path| path.rsplit_once('/')).context("no path")?;
        let (count, out) = (count.parse::<u64>()?, stream.get_mut());
        if kind == "/bytes" {
            out.write_all(format!("HTTP/1.1 200 OK\r\nContent-Length: {count}\r\n\r\n").as_bytes())?;
            let block = vec![1; count.min(MIB) as usize];
            (0..count / MIB).try_for_each(|_| out.write_all(&block))?;
            out.flush()?;
            continue;
        }
        out.write_all(
            b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n",
        )?;
        for _ in 0..count {
            std::thread::sleep(Duration::from_millis(5));
            let event = format!("data: {}\n\n", seconds_now());
            out.write_all(format!("{:x}\r\n{event}\r\n", event.len()).as_bytes())?;
        }
    }
}

/// Returns its port. Its CA is `ca.pem` in the project.
fn serve(scene: &Scene) -> Result<u16> {
    let (root, root_key) = authority::create(&["localhost".parse()?])?;
    let root = base64::prelude::BASE64_STANDARD.encode(root);
    std::fs::write(
        scene.project.join("ca.pem"),
        format!("-----BEGIN CERTIFICATE-----\n{root}\n-----END CERTIFICATE-----\n"),
    )?;
    let own = authority::issue(&root_key, &"localhost".parse()?)?;
    let settings = ServerConfig::builder_with_provider(holdpen_intercept::provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth();
    let settings = Arc::new(
        settings.with_single_cert(vec![own.certificate.into()], PrivatePkcs8KeyDer::from(own.key).into())?,
    );
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let port = listener.local_addr()?.port();
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let settings = Arc::clone(&settings);
            std::thread::spawn(move || answer(socket, settings));
        }
    });
    Ok(port)
}

pub fn measure(scene: &Scene) -> Result<()> {
    let port = serve(scene)?;
    let direct = format!("env KEY={KEY} SSL_CERT_FILE={}/ca.pem", scene.project.display());
    let plain = format!("{direct} {} run --allowed-hosts localhost:{port}", scene.holdpen.display());
    let through = format!("{plain} --secret KEY@localhost:{port} --");
    let both = |job: &str, count: u64| -> Result<[f64; 2]> {
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..ROUNDS {
            for (prefix, times) in [&direct, &through].into_iter().zip(&mut times) {
                times.push(
                    scene
                        .output(&format!("{prefix} ./bench inside {job} {port} {count}"), &[])?
                        .trim()
                        .parse()?,
                );
            }
        }
        Ok(times.map(median))
    };
    println!("\nA host with a secret, medians of {ROUNDS} rounds");
    for (title, job, count) in
        [("a request on an open connection", "requests", 2000), ("an event of a stream", "events", 200)]
    {
        let [direct, gateway] = both(job, count)?.map(|time| time * 1000.0);
        println!("  {title}: {direct:.2} ms direct, {:.2} ms added", gateway - direct);
    }
    let [direct, gateway] = both("bulk", BULK)?.map(|time| (BULK / MIB) as f64 / time);
    println!("  bulk: {direct:.0} MiB/s direct, {gateway:.0} MiB/s through it, {:.2}x", gateway / direct);

    let mut holder = scene.command(&format!("{through} ./bench inside streams {port} {STREAMS}"), &[]);
    let mut holder = holder.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    BufReader::new(holder.stdout.take().context("no output")?)
        .lines()
        .next()
        .context("the streams did not open")??;
    let interceptor =
        scene.output(&format!("pgrep -P {} -f __intercept", holder.id()), &[])?.trim().parse()?;
    let memory = proportional_memory(holder.id())? + proportional_memory(interceptor)?;
    println!("  {STREAMS} open streams: holdpen and its interceptor take {memory:.1} MiB");
    holder.wait()?;

    let mut sides = vec![("without a secret", format!("{plain} --")), ("with one", through)];
    // Another build, to see what the code costs a start that does not use it.
    let earlier = std::env::var("EARLIER_HOLDPEN")
        .map(|other| plain.replace(&*scene.holdpen.to_string_lossy(), &other));
    sides.extend(earlier.map(|line| ("the earlier build, without", format!("{line} --"))));
    let sides: Vec<(&str, &str)> = sides.iter().map(|(name, line)| (*name, line.as_str())).collect();
    scene.compare("The start of /bin/true", 300, &["/bin/true"], &sides)
}
