//! Processes that are hard for the meter to read. The ordinary user has no cgroup here, on any kernel.

use crate::support::{World, python};

/// Once its first thread has ended, another fills so many MiB of `memory`, a `memfd` or a `file`.
/// Its name is that of the line that the meter looks for.
const HEADLESS: &str = r#"
    #include <fcntl.h>
    #include <pthread.h>
    #include <stdlib.h>
    #include <string.h>
    #include <sys/mman.h>
    #include <sys/prctl.h>
    #include <unistd.h>
    static char **words, block[1 << 20], *volatile held;
    static void *fill(void *unused) {
        int file = strcmp(words[1], "file") ? memfd_create("a", 0) : open("big", O_WRONLY | O_CREAT, 0600);
        sleep(2);
        for (int left = atoi(words[2]); left > 0; left--)
            if (!strcmp(words[1], "memory")) memset(held = malloc(sizeof block), 1, sizeof block);
            else if (write(file, block, sizeof block) < 0) exit(1);
        sleep(atoi(words[3]));
        exit(0);
    }
    int main(int count, char **given) {
        pthread_t other;
        words = given;
        prctl(PR_SET_NAME, "RssAnon:");
        pthread_create(&other, 0, fill, 0);
        pthread_exit(0);
    }"#;

cases! {
    fn a_process_counts_after_its_first_thread_has_ended(w) {
        w.with_program("headless", HEADLESS);
        for (what, kind) in [("memory", "memory"), ("memfd", "memory"), ("file", "storage")] {
            let fill = |size_and_wait| w.run(&format!("--{kind} 64"), &format!("./headless {what} {size_and_wait}"));
            fill("20 0").ok();
            fill("200 20").exits(125).says(&format!("Quota exceeded: {kind}"));
        }
    }

    fn a_meter_that_cannot_start_tries_again_and_then_ends_the_command(w) {
        let hog = python("import time; held = b'x' * (100 << 20); time.sleep(20)");
        // The meter's first step is to open /proc, which nothing else in the supervisor opens by that name.
        let run = |when: &str| w.sh(&format!("strace -f -o $OUT/trace -P /proc -e trace=open,openat -e inject=open,openat:error=EMFILE:when={when} {}",
            w.run_line("--isolation landlock --cpu 60000 --processes 100 --memory 64", &hog)));
        run("1").says("Quota exceeded: memory");
        assert!(w.read(w.outside.join("trace")).contains("INJECTED"));
        let blind = run("1+");
        assert!(blind.status != 0 && (blind.err.contains("the meter cannot see") || w.user == 0), "{blind:?}");
    }
}

/// As in a company's directory. They fill the first pages of what `/proc` says of a process.
#[test]
fn memory_is_held_for_a_user_in_hundreds_of_groups() {
    let w = World::of_user();
    let groups = "$(seq -s, 1000000000 1000000499)";
    let member = format!("setpriv --reuid {0} --regid {0} --groups {groups}", w.user);
    let run = |script: String| w.as_tester(&format!("{member} {}", w.run_line("--memory 64", &script)));
    let hog = |size: u32, seconds: u32| {
        python(&format!("import time; held = b'x' * ({size} << 20); time.sleep({seconds})"))
    };
    run(format!("{} && touch finished", hog(200, 20))).exits(125).says("Quota exceeded: memory");
    assert!(!w.has("finished"));
    run(hog(20, 0)).ok();
}
