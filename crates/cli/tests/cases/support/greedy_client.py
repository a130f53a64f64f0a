"""Clients that send too much or read too little. Each case prints the server's peak of memory, in MiB."""

import base64
import json
import os
import socket
import subprocess
import sys
import time

MIB = 1 << 20


def line(method, params, number=1):
    call = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
    return json.dumps(call, separators=(",", ":")).encode() + b"\n"


def own(method, number=1, **params):
    return line("sandbox:" + method, {"sessionId": "box", **params}, number)


def start(*words):
    env = {**os.environ, "HOLDPEN_TOKEN": "dummy-token"}
    return subprocess.Popen(["holdpen", *words], stdin=-1, stdout=-1, stderr=-1, env=env)


def send(server, text):
    server.stdin.write(text)
    server.stdin.flush()


def ask(server, text):
    send(server, text)
    return json.loads(server.stdout.readline())


def refusal(server, text):
    return ask(server, text)["error"]["message"]


def workspace():
    server = start("serve", "--stdio", "--listen", "127.0.0.1:0")
    port = int(server.stderr.readline().split(b":")[-1].split(b"/")[0])
    root = ask(server, own("create"))["result"]["rootPath"]
    for name, text in [("small", b"x"), ("four", b"x" * 4 * MIB), ("zeroes", bytes(46 * MIB))]:
        with open(f"{root}/{name}", "wb") as file:
            file.write(text)
    return server, port


def connect(port, head, body=b""):
    client = socket.create_connection(("127.0.0.1", port))
    client.sendall(
        f"{head}Host: 127.0.0.1:{port}\r\nAuthorization: Bearer dummy-token\r\n\r\n".encode() + body
    )
    return client


def post(port, body, length=None):
    return connect(port, f"POST /rpc HTTP/1.1\r\nContent-Length: {length or len(body)}\r\n", body)


def web_socket(port):
    key = base64.b64encode(bytes(16)).decode()
    head = "GET /rpc HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
    client = connect(port, f"{head}Sec-WebSocket-Key: {key}\r\n")
    assert b" 101 " in client.recv(4096)
    return client


def frame(text):
    if len(text) < 126:
        return bytes([0x81, 0x80 + len(text)]) + bytes(4) + text
    return b"\x81\xff" + len(text).to_bytes(8, "big") + bytes(4) + text


def unread():
    server, port = workspace()
    send(server, b"".join(own("readFile", number, path="four") for number in range(150)))
    others = [post(port, own("readFile", path="four")) for _ in range(40)] + [web_socket(port)]
    others[-1].sendall(frame(own("readFile", path="four")) * 150)
    time.sleep(5)
    assert b" 200 " in post(port, own("readFile", path="small")).recv(100)
    assert {json.loads(server.stdout.readline())["id"] for _ in range(150)} == set(range(150))
    return server


def largest():
    server, port = workspace()
    content = base64.b64encode(bytes(47 * MIB)).decode()
    write = own("writeFile", path="new", content=content, encoding="base64")
    send(server, write * 2)
    assert all("result" in json.loads(server.stdout.readline()) for _ in range(2))
    client = web_socket(port)
    client.sendall(frame(write))
    assert b"success" in client.recv(1000)
    client.sendall(frame(own("readFile", path="zeroes", encoding="base64")))
    assert b'"result"' in client.recv(1000)
    client.close()
    assert "base64" in refusal(server, own("readFile", path="zeroes"))
    flood = "head -c 20M /dev/zero; head -c 20M /dev/zero | tr '\\0' '\\377' >&2; exit 3"
    result = ask(server, own("execute", command="sh", args=["-c", flood]))["result"]
    assert result["exitCode"] == 3 and result["truncated"] and len(result["stdout"]) > 5 * MIB
    batch = ask(server, b"[" + b",".join([own("readFile", path="four").strip()] * 30) + b"]\n")
    assert ["result" in reply for reply in batch] == [True] * 24 + [False] * 6
    return server


def shapes():
    server, port = workspace()
    reply = ask(server, own("info", 7, more=[{}] * MIB * 2))
    assert reply["id"] == 7 and "200000 values" in reply["error"]["message"]
    assert "unknown field" in refusal(server, own("info", more=[{"a": 1}] * 99_000))
    assert "8 MiB" in refusal(server, own("info", **{"k" * 9 * MIB: 1}))
    assert len(refusal(server, own("stop", sessionId="\x7f" * 7 * MIB))) < 10_000
    assert b" 413 " in post(port, b"{", 1 << 30).recv(100)
    return server


def mcp():
    server = start("mcp")
    hello = {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "own", "version": "1"},
    }
    ask(server, line("initialize", hello))

    def tool(name, number=1, **arguments):
        return line("tools/call", {"name": name, "arguments": arguments}, number)

    assert "values" in refusal(server, tool("read_file", path=[{"a": 1}] * MIB))
    assert "16 MiB" in refusal(server, tool("write_file", path="a", content="x" * 17 * MIB))
    assert not ask(server, tool("write_file", path="four", content="x" * 4 * MIB))["result"]["isError"]
    send(server, b"".join(tool("read_file", number, path="four") for number in range(150)))
    time.sleep(3)
    assert {json.loads(server.stdout.readline())["id"] for _ in range(150)} == set(range(150))
    return server


server = globals()[sys.argv[1]]()
with open(f"/proc/{server.pid}/status") as status:
    print(next(int(text.split()[1]) for text in status if text.startswith("VmHWM")) >> 10)
server.terminate()
server.wait()
