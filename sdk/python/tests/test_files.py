import io
import os
import random
import tarfile

from holdpen import AsyncHoldpen

from .support import ISOLATION, Case, eventually


class Breaking(io.BytesIO):
    def read(self, size):
        return super().read(size) or 1 / 0


class Files(Case):
    def test_paths_are_made_listed_moved_and_removed(self):
        sandbox = self.start()
        self.assertEqual([sandbox.mkdir("a/b"), sandbox.mkdir("a/b")], [True, False])
        sandbox.run(f"echo text >a/b/文; ln -s {self.outside} a/link")
        listed = [(one["path"], one["type"]) for one in sandbox.list_files("a", depth=0)]
        self.assertEqual(listed, [("b", "folder"), ("b/文", "file"), ("link", "link")])
        self.assertEqual(sandbox.stat("a/link")["target"], str(self.outside))
        sandbox.rename("a/b/文", "/tmp/deep/moved")
        self.assertEqual(
            (sandbox.exists("a/b/文"), sandbox.run("cat /tmp/deep/moved")["stdout"]), (False, "text\n")
        )
        self.fails("DIRECTORY_NOT_EMPTY", sandbox.remove, "a")
        self.fails("CONFIG_INVALID", sandbox.remove, "", recursive=True)
        self.fails("PERMISSION_DENIED", sandbox.remove, "a/link/secret")
        self.fails("PERMISSION_DENIED", sandbox.download, "a/link/secret", io.BytesIO())
        self.fails("PERMISSION_DENIED", sandbox.upload, "a/link/new", b"")
        sandbox.remove("a", recursive=True)
        self.assertEqual((sandbox.exists("a"), os.listdir(self.outside)), (False, ["secret"]))

    def test_errors_name_the_true_cause(self):
        sandbox = self.start()
        sandbox.run(
            "truncate -s 50M large; echo x | tee closed >fixed; chmod 0 closed; chmod 444 fixed; mkfifo pipe"
        )
        for code, path in (
            ("FILE_TOO_LARGE", "large"),
            ("PERMISSION_DENIED", "closed"),
            ("IS_A_DIRECTORY", "projects"),
            ("FILE_NOT_FOUND", "absent"),
            ("NOT_A_DIRECTORY", "fixed/x"),
        ):
            self.fails(code, sandbox.read_bytes, path)
            if path != "large":
                self.fails(code, sandbox.download, path, io.BytesIO())
        self.fails("CONFIG_INVALID", sandbox.download, "pipe", io.BytesIO())
        self.fails("PERMISSION_DENIED", sandbox.write_file, "fixed", "new")
        self.fails("PERMISSION_DENIED", sandbox.upload, "fixed", b"new")
        self.fails("FILE_EXISTS", sandbox.mkdir, "fixed")
        self.assertEqual(sandbox.read_file("fixed"), "x\n")

    def test_its_own_places_take_any_name(self):
        sandbox = self.start()
        for path in (".vscode/settings.json", "projects/x/.envrc", "/tmp/own", "~/own"):
            sandbox.upload(path, b"none")
            sandbox.upload(path, b"other")
            sandbox.write_file(path, "one")
            self.assertTrue(path[0] == "~" or sandbox.why("file:write", path)["allowed"])
            self.assertEqual(sandbox.run(f"cat {path} && printf two >{path}")["stdout"], "one")
            self.assertEqual(sandbox.read_file(path), "two")

    def test_a_folder_in_tmp_has_one_real_path(self):
        sandbox, folder = self.start(), f"/tmp/{self.outside.name}/deep"
        sandbox.write_file(f"{folder}/a", "there")
        self.assertEqual(sandbox.run("cat a", cwd=folder)["stdout"], "there")
        self.assertEqual(sandbox.run(f"cd {folder} && realpath a {folder}/a")["stdout"], f"{folder}/a\n" * 2)

    def test_a_transfer_is_whole_or_changes_nothing(self):
        sandbox, data, local = self.start(), random.Random(1).randbytes(3_000_001), self.outside / "local"
        sandbox.upload("data", data, mode=0o755)
        self.assertRaises(ZeroDivisionError, sandbox.upload, "data", Breaking(b"half"))
        sandbox.download("data", local)
        self.fails("FILE_NOT_FOUND", sandbox.download, "absent", local)
        self.assertEqual((local.read_bytes() == data, sandbox.stat("data")["mode"]), (True, 0o755))
        self.assertEqual(sorted(os.listdir(self.outside)), ["local", "secret"])
        self.assertEqual([one for one in sandbox.list_files() if one["path"].startswith(".holdpen")], [])
        sandbox.quota({"storage": "8m"})
        self.fails("QUOTA_EXCEEDED", sandbox.upload, "more", bytes(40 << 20))

    def test_an_archive_keeps_links_and_stays_in_its_folder(self):
        sandbox, packed = self.start(), io.BytesIO()
        sandbox.run("mkdir -p a/empty && echo 'echo ran' >a/run && chmod +x a/run && ln -s run a/link")
        sandbox.download("a", packed, archive="tar.gz")
        sandbox.upload("b", packed.getvalue(), archive="tar.gz")
        self.assertEqual(sandbox.run("diff -r --no-dereference a b && b/link")["stdout"], "ran\n")
        with tarfile.open(fileobj=(climbing := io.BytesIO()), mode="w") as archive:
            archive.addfile(tarfile.TarInfo("../escaped"))
        self.assertIn(
            "../escaped",
            self.fails("CONFIG_INVALID", sandbox.upload, "b", climbing.getvalue(), archive="tar"),
        )
        self.fails("CONFIG_INVALID", sandbox.upload, "b", b"no archive at all", archive="tar.gz")
        self.assertFalse(sandbox.exists("escaped"))

    def test_a_watch_follows_new_folders(self):
        sandbox, seen = self.start(), set()
        with sandbox.watch("projects", recursive=True) as watch:
            for line, wanted in (
                ("mkdir -p a/b; echo >a/b/c", "created"),
                ("echo >>a/b/c", "modified"),
                ("rm a/b/c", "removed"),
            ):
                sandbox.run(line, cwd="projects")
                eventually(
                    lambda kind=wanted: (
                        seen.update((one["type"], one["path"]) for one in watch.read(1))
                        or (kind, "a/b/c") in seen
                    )
                )
        with sandbox.watch("projects/a") as watch:
            sandbox.rename("projects/a", "projects/moved")
            self.assertEqual(list(watch), [{"type": "removed", "path": "", "isDirectory": True}])
        self.fails("FILE_NOT_FOUND", sandbox.watch, "absent")

    def test_a_relative_denial_holds_in_the_workspace(self):
        sandbox, later = (
            self.start(permissions={"fileSystem": {"denied": ["first/*.key"]}}),
            {"fileSystem": {"denied": ["projects/closed"]}},
        )
        sandbox.write_file("projects/closed/a", "kept")
        sandbox.allow(later)
        self.fails("PERMISSION_DENIED", sandbox.write_file, "first/a.key", "")
        self.assertEqual(sandbox.run("cat projects/closed/a")["stdout"], "")
        sandbox.revoke(later)
        self.assertEqual(sandbox.run("cat projects/closed/a")["stdout"], "kept")

    async def test_the_async_client_has_the_same(self):
        async with AsyncHoldpen(env=self.env) as client:
            sandbox, fetched = await client.create(isolation=ISOLATION), io.BytesIO()
            async with await sandbox.watch("projects") as watch:
                await sandbox.upload("projects/a", self.secret)
                self.assertEqual(await anext(watch), {"type": "created", "path": "a", "isDirectory": False})
            await sandbox.download("projects/a", fetched)
            self.assertEqual(fetched.getvalue(), b"dummy secret")
