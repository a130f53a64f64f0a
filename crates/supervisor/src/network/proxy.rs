//! The host's own HTTP proxy. Its address and its password stay outside the sandbox.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use base64::Engine;
use holdpen_intercept::Forwarding;
use holdpen_model::command::Proxies;
use holdpen_model::policy::{Host, HostRule};
use percent_encoding::percent_decode_str;
use url::Url;

use super::tcp;

const LONGEST_REPLY: usize = 16 << 10;

pub struct Proxy {
    host: Host,
    port: u16,
    /// A whole header line, or nothing.
    authorization: String,
}

impl Proxy {
    pub fn choose(proxies: &Proxies, host: &Host, port: u16) -> io::Result<Option<Self>> {
        let (name, setting) =
            if port == 80 { ("HTTP_PROXY", &proxies.http) } else { ("HTTPS_PROXY", &proxies.https) };
        let setting =
            setting.as_ref().filter(|_| !host.is_loopback() && !is_exempt(&proxies.exempt, host, port));
        // The setting may hold a password, so the message does not repeat it.
        let malformed =
            || io::Error::other(format!("{name} is not of the form http://[USER:PASSWORD@]HOST[:PORT]"));
        setting.map(|setting| Self::parse(setting).ok_or_else(malformed)).transpose()
    }

    fn parse(setting: &str) -> Option<Self> {
        let url =
            Url::parse(&if setting.contains("://") { setting.into() } else { format!("http://{setting}") });
        let url = url.ok().filter(|url| url.scheme() == "http")?;
        let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let login = base64::prelude::BASE64_STANDARD.encode(percent_decode_str(&login).collect::<Vec<u8>>());
        let authorization =
            (!url.username().is_empty()).then(|| format!("Proxy-Authorization: Basic {login}\r\n"));
        let (host, _) = Host::parse_with_port(url.host_str()?).ok()?;
        Some(Self {
            host,
            port: url.port_or_known_default()?,
            authorization: authorization.unwrap_or_default(),
        })
    }

    pub fn open(self, host: &Host, port: u16) -> io::Result<(TcpStream, Option<Forwarding>)> {
        let Self { authorization, .. } = self;
        let stream = tcp::resolve(&self.host, self.port).and_then(|addresses| tcp::connect(&addresses));
        let mut stream =
            stream.map_err(|cause| io::Error::other(format!("the proxy {}: {cause}", self.host)))?;
        let target = host.with_port(Some(port));
        if port == 80 {
            let origin = format!("http://{}", target.trim_end_matches(":80"));
            return Ok((stream, Some(Forwarding { origin, authorization })));
        }
        stream.set_read_timeout(Some(tcp::PATIENCE))?;
        stream.write_all(
            format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{authorization}\r\n").as_bytes(),
        )?;
        // Read a byte at a time, since the bytes after the proxy's reply come from the server and must be relayed.
        let (mut reply, mut byte) = (Vec::new(), [0]);
        while !reply.ends_with(b"\n\r\n") && !reply.ends_with(b"\n\n") && reply.len() < LONGEST_REPLY {
            stream.read_exact(&mut byte)?;
            reply.extend(byte);
        }
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut parsed = httparse::Response::new(&mut headers);
        match (parsed.parse(&reply), parsed.code) {
            (Ok(httparse::Status::Complete(_)), Some(200..300)) => Ok((stream, None)),
            (_, Some(code)) => Err(io::Error::other(format!("the proxy {} answered {code}", self.host))),
            _ => Err(io::Error::other(format!("the proxy {} does not speak HTTP", self.host))),
        }
    }
}

/// As curl reads `NO_PROXY`: a name covers those beneath it.
fn is_exempt(list: &str, host: &Host, port: u16) -> bool {
    let entries = list.split([',', ' ']).map(|entry| entry.trim_start_matches("*.").trim_start_matches('.'));
    let rules = entries.flat_map(|entry| [entry.to_owned(), format!("*.{entry}")]);
    let mut rules = rules.filter_map(|rule| rule.parse::<HostRule>().ok());
    rules.any(|rule| rule.port.is_none_or(|own| own == port) && rule.closeness(host).is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_covers_names_their_children_ranges_and_ports() {
        let exempts = |list, host: &str| is_exempt(list, &host.parse().unwrap(), 443);
        assert!(exempts("x, a.test", "b.a.test") && exempts(".a.test", "a.test") && exempts("*", "a.test"));
        assert!(exempts("10.0.0.0/8", "10.1.2.3") && exempts("a.test:443", "a.test"));
        assert!(!exempts("a.test", "ba.test") && !exempts("a.test:80", "a.test") && !exempts("", "a.test"));
    }
}
