import contextlib
import urllib.request

import holdpen

from .support import Case, eventually

LOCAL = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def fetch(url):
    with contextlib.suppress(OSError), LOCAL.open(url) as page:
        return page.read()


class Management(Case):
    def test_both_clients_have_the_same_methods(self):
        for name in ("Holdpen", "Sandbox", "Process", "Watch"):
            public = [
                [one for one in dir(getattr(holdpen, start + name)) if one[0] != "_"]
                for start in ("", "Async")
            ]
            self.assertEqual(*public)

    def test_a_preview_is_rolled_back_and_forked_while_it_runs(self):
        sandbox = self.start(labels={"user": "a", "kind": "app"})
        sandbox.write_file("page", "first")
        sandbox.spawn("python3 -m http.server 8431", shell=True)
        url = sandbox.publish(8431)
        eventually(lambda: fetch(f"{url}/page") == b"first")
        self.assertEqual((sandbox.publish(8431), sandbox.snapshot("good")["name"]), (url, "good"))
        sandbox.write_file("page", "second")
        self.assertEqual([one["path"] for one in sandbox.diff(to="good")], ["page"])
        self.assertEqual((sandbox.undo(to="good")["restored"], fetch(f"{url}/page")), (["page"], b"first"))
        fork = self.client.create(from_=sandbox.workspace["id"], labels={"user": "b"}, memory_limit="300m")
        self.assertEqual((fork.read_file("page"), fork.quota()["quota"]["memory"]), ("first", 300 << 20))
        fork.write_file("page", "third")
        self.assertEqual((fork.apply()["applied"], fetch(f"{url}/page")), (["page"], b"third"))
        self.assertEqual([one["id"] for one in self.client.list({"user": "a"})], [sandbox.workspace["id"]])

    def test_an_idle_one_is_stopped_and_an_old_one_destroyed(self):
        sandbox = self.start(session_id="brief", idle_timeout=1)
        sandbox.spawn("echo $$ >pid; exec sleep 100", shell=True)
        eventually(lambda: "running" not in self.holdpen("ps", "brief"))
        self.assertIn("idle timeout", sandbox.process(1).wait()["error"])
        self.assertTrue(sandbox.exists("pid"))
        sandbox.update(lifetime=100, labels={"user": "a"})
        fork = sandbox.fork("copy")
        self.assertEqual((fork.workspace["labels"], "expiresAt" in fork.workspace), ({"user": "a"}, True))
        fork.destroy()
        self.assertIn("expiresAt", sandbox.update(lifetime=0.2))
        eventually(lambda: not self.client.list())
        self.assertIn("lifetime", self.fails("WORKSPACE_NOT_FOUND", sandbox.run, "true"))

    def test_policy_secrets_and_the_log(self):
        sandbox, grant = self.start(), {"fileSystem": {"read": [self.secret]}}
        sandbox.allow(grant)
        self.assertEqual(sandbox.read_file(self.secret), "dummy secret")
        sandbox.revoke(grant)
        self.assertFalse(sandbox.why("file:read", self.secret)["allowed"])
        sandbox.allow({"network": {"allowed": ["api.test"]}})
        sandbox.set_secret("KEY", "dummy-value-1234", ["api.test"])
        self.assertTrue(sandbox.run(f"echo $KEY; cat {self.secret}")["stdout"].startswith("holdpen"))
        self.assertEqual([one["target"] for one in sandbox.report()["refusals"]], [self.secret])
        self.assertEqual((sandbox.monitor()["riskLevel"], sandbox.verify_audit()["ok"]), ("low", True))

    def test_a_long_log_is_refused_in_one_piece_and_exported_whole(self):
        sandbox, export = self.start(), self.outside / "log.jsonl"
        sandbox.run("for n in $(seq 10100); do : >/tmp/$n; done", timeout=0)
        self.assertIn("exportAudit", self.fails("CONFIG_INVALID", sandbox.audit, limit=20_000))
        self.assertEqual(len(sandbox.audit(limit=10_000)), 10_000)
        sandbox.export_audit(export)
        self.assertGreater(len(export.read_text().splitlines()), 10_100)
        self.holdpen("audit", "verify", "--file", str(export))
