//! Real clients send a secret that they cannot see, with no settings of their own. `scripts/test-clients` installs them.

use crate::support::network::apart;
use crate::support::tls::{KEY, TlsServer, WITH_KEY};
use crate::support::{ISOLATIONS, World, quoted};

const FETCH: &str = r#"'fetch("https://api.test/echo", {headers: {authorization: process.env.KEY}}).then((r) => r.text()).then(console.log)'"#;
const GO: &str = r#"package main
import ("io"; "net/http"; "os")
func main() {
    request, _ := http.NewRequest("GET", "https://api.test/echo", nil)
    request.Header.Set("Authorization", os.Getenv("KEY"))
    reply, cause := http.DefaultClient.Do(request)
    if cause != nil { panic(cause) }
    io.Copy(os.Stdout, reply.Body)
}"#;
const JAVA: &str = r#"import java.net.URI; import java.net.http.*;
class Own { public static void main(String[] words) throws Exception {
    var request = HttpRequest.newBuilder(URI.create("https://api.test/echo")).header("Authorization", System.getenv("KEY")).build();
    System.out.println(HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString()).body());
    var plain = URI.create("https://api.test/echo").toURL().openConnection();
    plain.setRequestProperty("Authorization", System.getenv("KEY"));
    plain.getInputStream().transferTo(System.out);
} }"#;
const GRPC: &str = "import grpc, queue
asked = queue.Queue()
call = grpc.secure_channel('api.test:443', grpc.ssl_channel_credentials()).stream_stream('/echo.Echo/Talk')(iter(asked.get, None), metadata=[('authorization', key)], timeout=60)
for text in [b'sk-', b'/echo', bytes(3 << 20)]:
    asked.put(text)
    assert next(call) == text
asked.put(None)
assert list(call) == [] and call.code() == grpc.StatusCode.OK
print(dict(call.trailing_metadata())['x-echo'], '/echo')";

fn python(program: &str) -> String {
    format!("python3.13 -c {}", quoted(&format!("import os; key = os.environ['KEY']\n{program}")))
}

/// `set_up` runs on the host. Every request must have had the key, and the output must not.
fn sends_the_key(flags: &str, set_up: &(dyn Fn(&World) + Sync), script: &str, output: &str) {
    let (w, tools) = (World::of_user(), std::env::var("HOLDPEN_TEST_TOOLS").unwrap());
    apart(&w, || {
        let server = TlsServer::start(&w);
        set_up(&w);
        for isolation in ISOLATIONS {
            let line = w.run_line(&format!("{flags} {isolation} {}", TlsServer::names()), script);
            server
                .sh(&format!("PATH=$PATH:{tools}/bun/bin:{tools}/rust/bin:{tools}/clients/bin {line}"))
                .ok()
                .says(output)
                .lacks(KEY)
                .lacks("holdpen:")
                .lacks("Picked up");
            let basic = w.sh(&format!("printf me:{KEY} | base64")).out;
            let sent = server.take_headers("authorization");
            assert!(
                !sent.is_empty() && sent.iter().all(|login| login == KEY || login.ends_with(basic.trim())),
                "{sent:?}"
            );
        }
    });
}

macro_rules! clients {
    ($($name:ident: $script:expr;)*) => {$(
        #[test]
        #[ignore = "needs the clients"]
        fn $name() {
            let sources = |w: &World| [("own.go", GO), ("Own.java", JAVA)].iter().for_each(|(name, text)| w.write(name, text));
            sends_the_key(WITH_KEY, &sources, &$script, " /echo");
        }
    )*};
}

clients! {
    wget: "wget -qO- --header \"Authorization: $KEY\" https://api.test/echo";
    node: format!("node -e {FETCH}");
    bun: format!("bun -e {FETCH}");
    go: "go run own.go";
    java: "java Own.java";
    requests: python("import requests; print(requests.get('https://api.test/echo', auth=('me', key)).text)");
    httpx: python("import httpx\nfor two in [False, True]: print(httpx.Client(http2=two).get('https://api.test/echo', headers={'authorization': key}).text)");
    strict_python: python("import ssl, urllib.request as web\nassert ssl.create_default_context().verify_flags & ssl.VERIFY_X509_STRICT\nprint(web.urlopen(web.Request('https://api.test/echo', headers={'authorization': key})).read())");
    web_socket: python("from websockets.sync.client import connect\nwith connect('wss://api.test/socket', additional_headers={'authorization': key}) as own: own.send(' /echo'); print(own.recv())");
    grpc: python(GRPC);
}

#[test]
#[ignore = "needs the clients"]
fn uv() {
    let set_up = |w: &World| {
        w.with_wheel();
        w.sh("mkdir -p $OUT/files/private/simple/greet && mv *.whl $OUT/files/private && cd $OUT/files/private && echo \"<a href='../../$(echo *.whl)'>$(echo *.whl)</a>\" >simple/greet/index.html").ok();
    };
    let install = "uv pip install -q --no-cache --target $(mktemp -d) greet --default-index https://me:$KEY@api.test/private/simple && echo installed";
    sends_the_key(WITH_KEY, &set_up, install, "installed");
}

#[test]
#[ignore = "needs the clients"]
fn cargo() {
    let set_up = |w: &World| {
        w.sh(&format!(
            r#"mkdir -p src ~/.cargo $OUT/greet-1.0.0/src $OUT/files/private/gr/ee && touch src/lib.rs $OUT/greet-1.0.0/src/lib.rs
            printf '[package]\nname = "app"\nedition = "2021"\n[dependencies]\ngreet = {{ version = "1", registry = "my-own" }}' >Cargo.toml
            echo 'registries.my-own.index = "sparse+https://api.test/private/"' >~/.cargo/config.toml
            echo 'registries.my-own.token = "{KEY}"' >~/.cargo/credentials.toml
            cd $OUT && printf '[package]\nname = "greet"\nversion = "1.0.0"' >greet-1.0.0/Cargo.toml && tar czf files/private/greet.crate greet-1.0.0
            cd files/private && echo '{{"dl": "https://api.test/private/{{crate}}.crate", "auth-required": true}}' >config.json
            echo '{{"name": "greet", "vers": "1.0.0", "deps": [], "features": {{}}, "cksum": "'$(sha256sum <greet.crate | cut -c-64)'"}}' >gr/ee/greet"#
        ))
        .ok();
    };
    sends_the_key(
        "--profile crates:read",
        &set_up,
        "rm -rf Cargo.lock ~/.cargo/registry; cargo fetch && env",
        "Downloaded greet",
    );
}
