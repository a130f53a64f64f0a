//! Races the watch: a second thread changes a call's path after the watch has read it.

use super::{World, eventually, python};

/// Each round makes one call on a harmless file of its own, whose name is swapped for `target` in mid-call.
const RACER: &str = r#"
    import ctypes, json, os, random, sys, threading, time
    c, operation, target = ctypes.CDLL(None), sys.argv[1], sys.argv[2]
    path, begun, swapped, pause = ctypes.c_uint64(), threading.Semaphore(0), threading.Semaphore(0), 0.0
    def name(text): path.value = int.from_bytes(text.encode(), "little")
    def swap():
        while begun.acquire():
            end = time.perf_counter() + random.random() * pause
            if random.random() < 0.5: time.sleep(max(0, end - time.perf_counter() - 5e-5))
            while time.perf_counter() < end: pass
            name(target); swapped.release()
    def opened(flags):
        file = c.open(ctypes.byref(path), flags)
        if file < 0: return None
        with open(file, "rb") as stream: return stream.read() if flags == os.O_RDONLY else b""
    def done(result): return b"" if result == 0 else None
    call = {"read": lambda: opened(os.O_RDONLY), "write": lambda: opened(os.O_RDWR | os.O_TRUNC),
        "delete": lambda: done(c.unlink(ctypes.byref(path))), "chmod": lambda: done(c.chmod(ctypes.byref(path), 0o600))}[operation]
    threading.Thread(target=swap, daemon=True).start()
    refused, read = [], []
    for round in range(300):
        name(f"d/{round}"); begun.release()
        start = time.perf_counter(); got = call(); pause = (3 * pause + time.perf_counter() - start) / 4
        swapped.acquire()
        if got is None: refused.append(round)
        elif b"secret" in got: read.append(round)
    print(json.dumps({"refused": refused, "read": read}))"#;

/// How a race ended that the command won.
#[derive(Debug, PartialEq)]
pub enum Race {
    /// The log says that the watch allowed the harmless file, and yet the call failed. So the kernel saw the target.
    WallHeld,
    SecretWasRead,
}

impl World {
    /// Races until it has won. `operation` is read, write, delete or chmod, and `target` has at most seven bytes.
    pub fn race(&self, flags: &str, operation: &str, target: &str) -> Race {
        let mut outcome = None;
        eventually("a race against the watch was won", || {
            self.sh("mkdir -p d && cd d && seq 0 299 | xargs touch").ok();
            let script = format!("{} {operation} {target}", python(RACER));
            let rounds = self.run(&format!("--monitor off {flags}"), &script).ok().json();
            let seen = self.log("last --limit 100000");
            let was_allowed = |round: &serde_json::Value| {
                let harmless = format!("{}/d/{round}", self.project_inside());
                seen.iter().any(|entry| entry["target"] == harmless && entry["action"] != "permission-denied")
            };
            let has_won = |key: &str| rounds[key].as_array().unwrap().iter().any(was_allowed);
            outcome = has_won("read")
                .then_some(Race::SecretWasRead)
                .or(has_won("refused").then_some(Race::WallHeld));
            assert!(has_won("read") || rounds["read"][0].is_null(), "the secret was read without a race");
            outcome.is_some()
        });
        outcome.unwrap()
    }
}
