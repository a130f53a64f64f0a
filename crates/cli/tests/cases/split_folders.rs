//! Under Landlock the broker works in a folder that holds a closed path. No program may be able to tell.

use crate::support::python;

const CALLS: &str = r#"
    import ctypes, errno, fcntl, os, socket, stat, subprocess, threading
    c = ctypes.CDLL(None, use_errno=True)
    def checked(result):
        if result < 0: raise OSError(ctypes.get_errno(), "")
        return result
    def openat2(path, flags=0, mode=0, resolve=0, folder=-100):
        return checked(c.syscall(437, folder, path.encode(), (ctypes.c_uint64 * 3)(flags, mode, resolve), ctypes.c_size_t(24)))
    def mode(path): return oct(os.lstat(path).st_mode)
    def fifo():
        os.mkfifo("pipe"); threading.Thread(target=lambda: os.write(os.open("pipe", os.O_WRONLY), b"through")).start()
        return os.read(os.open("pipe", os.O_RDONLY), 9)
    def nameless():
        file = os.open(".", os.O_TMPFILE | os.O_WRONLY, 0o666); os.write(file, b"x")
        checked(c.linkat(-100, f"/proc/self/fd/{file}".encode(), -100, b"named", 0x400)); return mode("named"), open("named").read()
    def server():
        s = socket.socket(socket.AF_UNIX); s.bind("own.sock"); s.listen(); socket.socket(socket.AF_UNIX).connect("own.sock"); os.unlink("own.sock")
        return s.getsockname()
    def program():
        with open("new.sh", "w") as file: file.write('#!/bin/sh\necho started')
        os.chmod("new.sh", 0o755); return subprocess.check_output("./new.sh")
    flags = lambda file: (fcntl.fcntl(file, fcntl.F_GETFL) & (3 | os.O_APPEND | os.O_NONBLOCK), fcntl.fcntl(file, fcntl.F_GETFD))
    os.umask(0o027); here = os.open(".", 0)
    for line in """
        flags(os.open("a", os.O_CREAT | os.O_WRONLY | os.O_APPEND, 0o666)), mode("a")
        os.open("a", os.O_CREAT | os.O_EXCL)
        os.open("a/", os.O_WRONLY)
        os.open("b/", os.O_CREAT | os.O_WRONLY)
        os.open("missing/../a", os.O_WRONLY)
        os.open("a/../a", os.O_WRONLY)
        os.open("missing", os.O_WRONLY)
        os.open("src", os.O_WRONLY)
        os.open("x" * 300, os.O_CREAT | os.O_WRONLY)
        flags(os.open("readonly", os.O_CREAT | os.O_RDWR, 0o400)), mode("readonly")
        os.mkdir("d/"), mode("d"), os.mkdir("d/../e", 0o1777), mode("e")
        os.mkdir("d")
        os.mkdir("a/b")
        os.symlink("target", "dangling"), os.close(os.open("dangling", os.O_CREAT | os.O_WRONLY)), mode("target")
        os.open("dangling", os.O_WRONLY | os.O_NOFOLLOW)
        os.open("dangling", os.O_CREAT | os.O_EXCL)
        os.symlink("a", "s/")
        os.link("dangling", "second", follow_symlinks=False), mode("second")
        os.link("a", "src/hard"), os.stat("a").st_nlink
        os.link("d", "f")
        os.rename("a", "d")
        os.rename("a", "z/")
        os.rename("d/", "g/"), os.rename("g", "src/g"), os.rename("src/g", "d")
        os.rename("d", "d/in")
        checked(c.renameat2(-100, b"a", -100, b"target", 1))
        checked(c.renameat2(-100, b"a", -100, b"d", 2)), mode("a")
        os.unlink("a")
        os.unlink("d/")
        os.rmdir("src")
        os.rmdir("a/.")
        os.truncate("d", 5), os.utime("d", (1, 2)), os.stat("d")[6:9]
        os.rename("src", "old"), open("old/new", "w").write("x"), os.mkdir("src"), open("src/new", "w").write("x")
        os.mkdir("shared"), os.chmod("shared", 0o1770), os.mkdir("shared/in"), mode("shared/in")
        fifo()
        nameless()
        server()
        program()
        flags(openat2("made", os.O_CREAT | os.O_WRONLY, 0o666)), mode("made")
        os.read(openat2("old/new", resolve=8), 9)
        openat2("../project/made", resolve=8)
        openat2("dangling", resolve=4)
        os.fstat(openat2("/made", resolve=16, folder=here)).st_ino == os.stat("made").st_ino
        openat2("made", mode=0o600)
        openat2("made", resolve=1 << 20)
        stat.S_ISDIR(os.fstat(openat2("old", os.O_PATH | os.O_DIRECTORY, resolve=8)).st_mode)
        sorted(os.listdir())""".split("\n")[1:]:
        try: print(line.strip(), "->", eval(line.strip()))
        except OSError as error: print(line.strip(), "->", errno.errorcode[error.errno])"#;

cases! {
    fn every_call_gives_what_it_gives_without_a_sandbox(w) {
        let afresh = || w.sh("rm -rf ./*; mkdir src; touch src/one key").ok();
        afresh();
        let bare = w.sh(&python(CALLS)).ok().says("through").out;
        for isolation in ["landlock", "namespaces"] {
            afresh();
            let inside = w.run(&format!("--isolation {isolation} --deny key"), &python(CALLS)).ok().out;
            let differing: Vec<_> = inside.lines().zip(bare.lines()).filter(|(inside, bare)| inside != bare).collect();
            assert!(differing.is_empty() && inside.lines().count() == bare.lines().count(), "{isolation}: {differing:#?}");
        }
    }

    fn openat2_keeps_to_the_rules_of_open(w) {
        let open = |path: &str, flags: &str, mode: &str| python(&format!(
            "import ctypes, os, sys; sys.exit(ctypes.CDLL(None).syscall(437, -100, b'{path}', (ctypes.c_uint64 * 3)({flags}, {mode}, 0), ctypes.c_size_t(24)) < 0)"));
        for isolation in ["--isolation landlock", "--isolation namespaces"] {
            w.run(isolation, &open("$OUT/secret", "0", "0")).fails().says("--allow-read");
            w.run(&format!("{isolation} --allow-read $OUT"), &open("$OUT/secret", "0", "0")).ok();
            w.run(&format!("{isolation} --allow-read $OUT"), &open("$OUT/secret", "os.O_TRUNC", "0")).fails();
            w.sh("test -s $OUT/secret").ok();
            // Only root's setuid file would give anything away.
            let made = w.run(isolation, &open("setuid", "os.O_CREAT", "0o4755")).status == 0;
            assert_eq!((made, w.has("setuid")), (w.user != 0, w.user != 0));
            w.sh("rm -f setuid").ok();
        }
    }
}
