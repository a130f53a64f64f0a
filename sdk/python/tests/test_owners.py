import itertools
import json
import os
from pathlib import Path

from holdpen import Holdpen, HoldpenError

from .support import ISOLATION, Case, eventually, serve

#: A value for each other key that a method requires. A new key fails the test until it is here.
VALUES = {
    "command": "cat",
    "content": "",
    "code": "1",
    "commandId": 1,
    "executionId": "any",
    "name": "kept",
    "newSessionId": "stolen",
    "type": "file:read",
    "direction": "out",
    "port": 8000,
    "keep": 0,
    "rows": 1,
    "columns": 1,
}


class Owners(Case):
    def start(self, *flags):
        self.url = serve(self, self.env, "--listen", "127.0.0.1:0", *flags).replace("http", "ws")
        tokens = [self.holdpen("token", "create", owner) for owner in ("ann", "bob")]
        return [self.enterContext(Holdpen(self.url, token=token)) for token in tokens]

    def test_every_method_refuses_the_ids_and_paths_of_another(self):
        (ann, bob), heard = self.start("--isolation", ISOLATION, "--monitor", "off"), []
        schema = json.loads(self.holdpen("serve", "--schema"))
        for event in schema["notifications"]:
            bob.on(event, heard.append)
        theirs = ann.create("private", ask=["package:install:npm"])
        theirs.write_file("projects/notes", "ann's own")
        process = theirs.spawn("cat", stdin=True)
        theirs.snapshot("kept")
        root, ids = theirs.workspace["rootPath"], {"sessionId": theirs.workspace["id"]}
        foreign = {
            "sessionId": [ids["sessionId"], ids["sessionId"][:8], "private"],
            "requestId": [
                ann.invoke("sandbox:checkPermission", ids | {"type": "package:install:npm", "target": "x"})[
                    "requestId"
                ]
            ],
            "streamId": [ann.invoke("sandbox:upload", ids | {"path": "new"})["streamId"]],
            **{
                key: [f"{root}/projects/notes", f"{root}/projects", "link/notes"]
                for key in ("path", "newPath", "hostPath", "target")
            },
        }
        own = bob.create("own")
        own.run(f"ln -s {root}/projects link")
        fitting = VALUES | {
            "sessionId": "own",
            "streamId": foreign["streamId"][0],
            "path": "mine",
            "newPath": "mine2",
            "hostPath": "/tmp/x",
            "target": "mine",
        }
        tried = set()
        for method, shapes in schema["methods"].items():
            shape = schema["$defs"]["params"]["$defs"][shapes["params"]["$ref"].split("/")[-1]]
            keys = shape.get("properties", {}).keys()
            for key in keys & foreign.keys():
                for value in foreign[key]:
                    if (method, key) == ("sandbox:create", "sessionId"):
                        params = {"sessionId": "stolen", "from": value}
                    else:
                        params = {one: fitting[one] for one in shape.get("required", []) if one != key} | {
                            key: value
                        }
                    if key != "sessionId" and "sessionId" in keys:
                        own.write_file("mine", "")
                    with self.subTest(method=method, params=params):
                        self.assertTrue(self.is_refused(bob, method, params))
                    tried.add(method)
        # These name nothing, and must show or touch only what is the caller's.
        rest = [
            bob.invoke(method, {"all": True} if method.endswith(("list", "cleanup")) else None)
            for method in schema["methods"].keys() - tried - {"sandbox:doctor"}
        ]
        self.assertNotIn("private", json.dumps([rest, [one.get("sessionId") for one in heard]]))
        self.fails("PERMISSION_DENIED", bob.invoke, "sandbox:doctor")
        self.assertEqual(
            (theirs.read_file("projects/notes"), len(ann.invoke("sandbox:getPendingPermissions"))),
            ("ann's own", 1),
        )
        ann.invoke("sandbox:writeStream", ids | {"streamId": foreign["streamId"][0], "done": True})
        process.close_input()
        self.assertEqual(process.wait()["exitCode"], 0)
        self.assertEqual(bob.create("private").read_dir("projects"), [])

    def is_refused(self, client, method, params):
        try:
            result = client.invoke(method, params)
            if method == "sandbox:download":
                client.invoke("sandbox:readStream", {"sessionId": params["sessionId"]} | result)
        except HoldpenError as error:
            # Nothing passes by being badly formed.
            return "bad params" not in str(error)
        # To close a stream that is not the caller's does nothing, as the test's end shows.
        return (
            result is None
            or result.get("allowed") is False
            or (method == "sandbox:closeStream" and params["sessionId"] == "own")
        )

    def test_a_policy_stays_within_the_servers(self):
        shared = self.outside / "shared"
        shared.mkdir()
        ann, _ = self.start("--allowed-hosts", "api.test", "--allow-read", str(shared), "--memory", "500")
        sandbox = ann.create("box", memory_limit="200m", permissions={"env": ["OWN=value"]})
        self.assertEqual(
            (sandbox.list_files(str(shared)), sandbox.run("echo $OWN")["stdout"]), ([], "value\n")
        )
        self.assertTrue(sandbox.why("network:access", "api.test")["allowed"])
        for wider in (
            {"fileSystem": {"read": [self.secret]}},
            {"fileSystem": {"write": [str(shared)]}},
            {"network": {"allowed": ["other.test"]}},
            {"network": {"sockets": ["/run/any.sock"]}},
            {"network": {"publish": ["8080:80"]}},
            {"env": ["HOLDPEN_TOKEN"]},
            {"secrets": ["HOLDPEN_TOKEN@api.test"]},
            {"secrets": ["A@api.test"], "secretCommands": [f"A=touch {self.outside}/ran"]},
            {"systemCalls": {"allowed": ["ptrace"]}},
            {"audit": "off"},
            {"monitor": "off"},
            {"sshAgent": True},
        ):
            with self.subTest(wider):
                self.fails("PERMISSION_DENIED", ann.create, permissions=wider)
                self.fails("PERMISSION_DENIED", sandbox.allow, wider)
        for options in ({"sandbox_type": "none"}, {"profiles": ["claude-code"]}, {"memory_limit": "1g"}):
            self.fails("PERMISSION_DENIED", ann.create, **options)
        self.fails("PERMISSION_DENIED", sandbox.quota, {"memory": None})
        asking = ann.create(on_approval=lambda _: True)
        self.assertEqual(asking.execute("cat", [self.secret])["stdout"], "")
        self.assertEqual((len(ann.list()), sorted(os.listdir(self.outside))), (2, ["secret", "shared"]))
        with Holdpen(self.url, token=self.env["HOLDPEN_TOKEN"]) as user:
            wide = user.create(permissions={"fileSystem": {"read": [self.secret]}})
            self.assertEqual(wide.read_file(self.secret), "dummy secret")
            copy = {"sessionId": wide.workspace["id"], "direction": "in", "path": "x"}
            self.fails(
                "PERMISSION_DENIED",
                user.invoke,
                "sandbox:copy",
                copy | {"hostPath": sandbox.workspace["rootPath"]},
            )

    def test_the_servers_timeout_is_the_most(self):
        sandbox = self.start("--timeout", "300ms")[0].create()
        results = [
            sandbox.run("sleep 100", timeout=0),
            sandbox.run("sleep 100", timeout=200),
            sandbox.spawn("sleep", ["100"]).wait(),
        ]
        self.assertEqual([(one["timedOut"], one["duration"] < 90_000) for one in results], [(True, True)] * 3)

    def test_tokens_are_listed_revoked_and_kept_only_as_hashes(self):
        ann, bob = self.start()
        token = self.holdpen("token", "create", "ann")
        self.assertIn("ann", self.fails("CONFIG_INVALID", Holdpen, self.url, token=token, owner="bob"))
        Holdpen(self.url, token=token, owner="ann").close()
        stored = b"".join(
            one.read_bytes() for one in Path(self.env["HOLDPEN_HOME"]).rglob("*") if one.is_file()
        )
        self.assertNotIn(token.encode(), stored + self.holdpen("token", "list").encode())
        self.holdpen("token", "revoke", "ann")
        self.fails("PERMISSION_DENIED", ann.list)
        self.fails("SANDBOX_UNAVAILABLE", Holdpen, self.url, token=token)
        eventually(lambda: bob.list() == [])

    def test_tls(self):
        out = Path(os.environ["OUT"])
        flags = ["--tls-cert", str(out / "server.pem"), "--tls-key", str(out / "server.key")]
        url, token = serve(self, self.env, "--listen", "127.0.0.1:0", *flags), self.env["HOLDPEN_TOKEN"]
        for scheme, ca_file in itertools.product(("https", "wss"), (str(out / "ca.pem"), None)):

            def call(scheme=scheme, ca_file=ca_file):
                with Holdpen(url.replace("https", scheme), token=token, ca_file=ca_file) as client:
                    return client.list()

            if ca_file:
                self.assertEqual(call(), [])
            else:
                self.assertIn("CERTIFICATE_VERIFY_FAILED", self.fails("SANDBOX_UNAVAILABLE", call))
