// Runs a command, and turns each "notify the watch" in the seccomp filters that it installs into "allow".
// That is what a command would have if it won every race, so whatever still holds is the wall.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static int remove_the_watch(pid_t thread) {
    struct __ptrace_syscall_info call;
    ptrace(PTRACE_GET_SYSCALL_INFO, thread, sizeof call, &call);
    char *program = (char *)call.seccomp.args[2];
    if (call.seccomp.args[0] != SECCOMP_SET_MODE_FILTER || !program) return 0;
    unsigned short length = ptrace(PTRACE_PEEKDATA, thread, program, 0);
    long *first = (long *)ptrace(PTRACE_PEEKDATA, thread, program + sizeof(long), 0);
    int changed = 0;
    for (long *place = first; place < first + length; place++) {
        union { long word; struct sock_filter is; } one = {ptrace(PTRACE_PEEKDATA, thread, place, 0)};
        if (one.is.code != (BPF_RET | BPF_K) || one.is.k != SECCOMP_RET_USER_NOTIF) continue;
        one.is.k = SECCOMP_RET_ALLOW;
        changed += !ptrace(PTRACE_POKEDATA, thread, place, one.word);
    }
    return changed;
}

int main(int count, char **words) {
    pid_t child = fork(), thread;
    if (!child) {
        struct sock_filter only_seccomp[] = {
            BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_seccomp, 0, 1),
            BPF_STMT(BPF_RET, SECCOMP_RET_TRACE), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
        ptrace(PTRACE_TRACEME, 0, 0, 0);
        raise(SIGSTOP);
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, only_seccomp});
        execvp(words[1], words + 1);
        return 127;
    }
    int status, changed = 0;
    waitpid(child, &status, 0);
    ptrace(PTRACE_SETOPTIONS, child, 0,
           PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE | PTRACE_O_TRACEEXEC | PTRACE_O_TRACESECCOMP);
    ptrace(PTRACE_CONT, child, 0, 0);
    while ((thread = waitpid(-1, &status, __WALL)) > 0 && (thread != child || WIFSTOPPED(status))) {
        int event = status >> 16, signal = WSTOPSIG(status);
        if (event == PTRACE_EVENT_SECCOMP) changed += remove_the_watch(thread);
        ptrace(PTRACE_CONT, thread, 0, event || signal == SIGSTOP ? 0 : signal);
    }
    if (!changed) fputs("no filter was changed\n", stderr);
    return changed && WIFEXITED(status) ? WEXITSTATUS(status) : 99;
}
