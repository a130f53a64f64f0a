//! The client of the `secrets` benchmark. Each job prints its figure.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use anyhow::{Result, ensure};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use crate::inside::MIB;
use crate::scene::median;

type Stream = BufReader<StreamOwned<ClientConnection, TcpStream>>;

pub fn seconds_now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}

/// Reads up to the next blank line.
pub fn read_head(stream: &mut impl BufRead) -> std::io::Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") && stream.read_line(&mut head)? > 0 {}
    Ok(head)
}

pub fn main(job: &str, port: u16, count: u64) -> Result<()> {
    let mut roots = RootCertStore::empty();
    roots
        .add_parsable_certificates(CertificateDer::pem_file_iter(std::env::var("SSL_CERT_FILE")?)?.flatten());
    let (settings, key) = (
        Arc::new(
            ClientConfig::builder_with_provider(holdpen_intercept::provider().into())
                .with_safe_default_protocol_versions()?
                .with_root_certificates(roots)
                .with_no_client_auth(),
        ),
        std::env::var("KEY")?,
    );
    let connect = || -> Result<Stream> {
        let socket = TcpStream::connect(("127.0.0.1", port))?;
        socket.set_nodelay(true)?;
        Ok(BufReader::new(StreamOwned::new(
            ClientConnection::new(Arc::clone(&settings), "localhost".try_into()?)?,
            socket,
        )))
    };
    let ask = |stream: &mut Stream, path: &str| {
        let head =
            format!("GET {path} HTTP/1.1\r\nHost: localhost:{port}\r\nAuthorization: Bearer {key}\r\n\r\n");
        stream.get_mut().write_all(head.as_bytes())?;
        let reply = read_head(stream)?;
        ensure!(reply.starts_with("HTTP/1.1 200"), "{reply}");
        Ok(())
    };
    let (mut stream, mut times) = (connect()?, Vec::new());
    ask(&mut stream, "/bytes/0")?;
    match job {
        "requests" => {
            for _ in 0..count {
                let start = Instant::now();
                ask(&mut stream, "/bytes/0")?;
                times.push(start.elapsed().as_secs_f64());
            }
        }
        "events" => {
            ask(&mut stream, &format!("/events/{count}"))?;
            let sent = stream
                .lines()
                .map_while(Result::ok)
                .filter_map(|line| line.strip_prefix("data: ")?.parse::<f64>().ok());
            times.extend(sent.take(count as usize).map(|sent| seconds_now() - sent));
        }
        "bulk" => {
            let (start, mut buffer, mut left) = (Instant::now(), vec![0; MIB as usize], count);
            ask(&mut stream, &format!("/bytes/{count}"))?;
            while left > 0 {
                let length = stream.read(&mut buffer)?;
                ensure!(length > 0, "the body was cut");
                left -= length as u64;
            }
            times.push(start.elapsed().as_secs_f64());
        }
        _ => {
            let open = (0..count)
                .map(|_| connect().and_then(|mut stream| ask(&mut stream, "/events/20").map(|()| stream)));
            let _open: Vec<Stream> = open.collect::<Result<_>>()?;
            println!("open");
            return Ok(std::io::stdin().read_line(&mut String::new()).map(drop)?);
        }
    }
    println!("{}", median(times));
    Ok(())
}
