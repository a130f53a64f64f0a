//! Malformed and endless traffic from inside.

use crate::support::network::{API, Server};
use crate::support::python;

network_cases! {
    fn a_malformed_host_rule_stops_the_start(w) {
        for rule in ["https://api.test", "api.test:0", "a.*.test", "10.0.0.0/33"] {
            w.run(&format!("--allowed-hosts '{rule}'"), "touch started").exits(125).says("is not a host rule");
        }
        assert!(!w.has("started"));
    }

    fn damaged_dns_packets_leave_the_stub_working(w) {
        // Without namespaces no datagram is sent at all.
        if !crate::support::Wall::has_mounts() { return; }
        Server::http("127.0.0.1:80", "pong");
        let noise = python(r#"
            import random, socket
            random.seed(1); s = socket.socket(type=socket.SOCK_DGRAM); s.connect(("127.0.0.53", 53))
            for size in list(range(60)) + [60000]: s.send(random.randbytes(size))
            s.send(b"\0\0\1\0\0\1\0\0\0\0\0\0\xc0\x0c\0\1\0\1")"#);
        w.run(API, &format!("{noise} && curl -sS api.test")).prints("pong");
    }

    fn a_stuck_or_endless_head_is_cut_and_holds_up_no_other(w) {
        let server = Server::http("127.0.0.1:80", "pong");
        w.run(API, &python(r#"
            import socket, urllib.request
            def begin(start):
                s = socket.create_connection(("api.test", 80)); s.sendall(start); return s
            stuck = [begin(b"GET /stuck HTTP/1.1\r\n"), begin(b"\x16\x03\x01\x01\x00\x01")]
            print(urllib.request.urlopen("http://api.test").read().decode())
            for s in stuck + [begin(b"GET /long HTTP/1.1\r\nA: " + b"a" * 70000), begin(b"\x16\x03\x01\0\4\1\0\0\0")]:
                try: s.recv(1)
                except ConnectionResetError: print("cut")"#)).prints("pong\ncut\ncut\ncut\ncut");
        assert!(!server.seen().contains("/stuck") && !server.seen().contains("/long"));
        w.sh("holdpen audit last --denied --json").says("more than 10 s").says("longer than 64 KiB").says("hello is malformed");
    }

    fn the_gateways_own_port_leads_nowhere(w) {
        let server = Server::http("127.0.0.1:80", "pong");
        w.run(API, "curl -s -m 1 -H 'Host: api.test' 127.0.0.1:1019/direct; curl -sS api.test").prints("pong");
        assert!(!server.seen().contains("/direct"));
    }
}
