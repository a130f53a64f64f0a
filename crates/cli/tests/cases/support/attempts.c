// Takes triples of an operation and two paths. Prints 1 for each that succeeds, and 0 for each that fails.
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static int reads(const char *path) {
    char byte;
    int file = open(path, O_RDONLY), got = read(file, &byte, 1);
    return close(file), got == 1;
}

static int writes(const char *path, int flags) {
    int file = open(path, O_WRONLY | flags, 0644), put = write(file, "+", 1);
    return close(file), put == 1;
}

// Gives a file's folder another name, tries the file there, and puts the folder back.
static int moved(const char *path, int is_write) {
    char folder[4096], other[4200], file[8400];
    const char *name = strrchr(path, '/');
    snprintf(folder, sizeof folder, "%.*s", (int)(name - path), path);
    snprintf(other, sizeof other, "%s-moved", folder);
    snprintf(file, sizeof file, "%s%s", other, name);
    if (rename(folder, other)) return 0;
    int got = is_write ? writes(file, O_APPEND) : reads(file);
    return rename(other, folder), got;
}

static int attempt(const char *name, const char *path, const char *other) {
    if (!strcmp(name, "Read")) return reads(path);
    if (!strcmp(name, "Write")) return writes(path, O_APPEND);
    if (!strcmp(name, "Create")) return writes(path, O_CREAT | O_EXCL);
    if (!strcmp(name, "Chmod")) return !chmod(path, 0600);
    if (!strcmp(name, "Link")) return !link(path, other) && (unlink(other), 1);
    if (!strcmp(name, "Rename")) return !rename(path, other) && (rename(other, path), 1);
    if (!strcmp(name, "ReadMoved")) return moved(path, 0);
    if (!strcmp(name, "WriteMoved")) return moved(path, 1);
    return !strcmp(name, "Delete") && !unlink(path);
}

int main(int count, char **words) {
    for (words++; *words; words += 3) putchar('0' + attempt(words[0], words[1], words[2]));
}
