// A disk that loses what was not synced. Preloaded into a server, this library takes the place of fsync and
// fdatasync under the directory POWER_ROOT, and records in the directory POWER_SHADOW what each call makes durable:
//
//   INODE.data     a file's bytes at its last sync
//   INODE.entries  a directory's entries at its last sync, each as a line "INODE d|f NAME"
//   INODE.link     a hard link, which keeps a removed file's last bytes and stops its number from being reused
//
// POWER_IGNORE is a pattern for the paths whose syncs are to have no effect. With POWER_STEPS=N, the process is
// killed just before its Nth call that changes or syncs something under the root.

#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static pthread_mutex_t recording = PTHREAD_MUTEX_INITIALIZER;

static void require(int holds, const char *what) {
    if (!holds) {
        perror(what);
        abort();
    }
}

static int is_under_root(const char *path) {
    const char *root = getenv("POWER_ROOT");
    size_t len = strlen(root);
    return !strncmp(path, root, len) && (path[len] == '/' || !path[len]);
}

static char *proc_path(int fd, char *path) {
    snprintf(path, PATH_MAX, "/proc/self/fd/%d", fd);
    return path;
}

static char *path_of(int fd, char *path) {
    char link[PATH_MAX];
    ssize_t len = readlink(proc_path(fd, link), path, PATH_MAX - 1);
    path[len < 0 ? 0 : len] = 0;
    return path;
}

static char *shadow_path(ino_t inode, const char *suffix, char *path) {
    snprintf(path, PATH_MAX, "%s/%lu.%s", getenv("POWER_SHADOW"), (unsigned long)inode, suffix);
    return path;
}

static void step(const char *path) {
    static atomic_long taken;
    const char *last = getenv("POWER_STEPS");
    if (last && is_under_root(path) && ++taken == atol(last)) kill(getpid(), SIGKILL);
}

static void step_at(int fd) {
    char path[PATH_MAX];
    if (getenv("POWER_STEPS")) step(path_of(fd, path));
}

// Fails only for a file that has lost its last name, which no directory can then bring back.
static int hold(int fd, ino_t inode) {
    char from[PATH_MAX], to[PATH_MAX];
    shadow_path(inode, "link", to);
    return !linkat(AT_FDCWD, proc_path(fd, from), AT_FDCWD, to, AT_SYMLINK_FOLLOW) || errno == EEXIST;
}

// A kill in the middle leaves some blocks new and the others old, as a power cut during the sync would.
static void record_file(int fd, const struct stat *status) {
    static char new[1 << 16], old[1 << 16];
    char path[PATH_MAX];
    if (!hold(fd, status->st_ino)) return;
    int from = open(proc_path(fd, path), O_RDONLY | O_CLOEXEC);
    int to = open(shadow_path(status->st_ino, "data", path), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    require(from >= 0 && to >= 0 && !syscall(SYS_ftruncate, to, status->st_size), path);
    ssize_t len;
    for (off_t at = 0; at < status->st_size && (len = pread(from, new, sizeof new, at)) > 0; at += len) {
        len = len < status->st_size - at ? len : status->st_size - at;
        if (pread(to, old, len, at) != len || memcmp(new, old, len))
            require(syscall(SYS_pwrite64, to, new, len, at) == len, path);
    }
    close(from);
    close(to);
}

static void record_directory(int fd, const struct stat *status) {
    char draft[PATH_MAX], path[PATH_MAX];
    DIR *directory = opendir(proc_path(fd, path));
    FILE *entries = fopen(shadow_path(status->st_ino, "draft", draft), "we");
    require(directory && entries, draft);
    for (struct dirent *entry; (entry = readdir(directory));) {
        if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, "..")) continue;
        struct stat its;
        int opened = openat(fd, entry->d_name, O_PATH | O_CLOEXEC);
        if (opened < 0) continue;
        if (!fstat(opened, &its) && (S_ISDIR(its.st_mode) || hold(opened, its.st_ino)))
            fprintf(entries, "%lu %c %s\n", (unsigned long)its.st_ino, S_ISDIR(its.st_mode) ? 'd' : 'f', entry->d_name);
        close(opened);
    }
    closedir(directory);
    require(!fclose(entries) && !REAL(rename)(draft, shadow_path(status->st_ino, "entries", path)), path);
}

int fsync(int fd) {
    char path[PATH_MAX];
    struct stat status;
    if (!is_under_root(path_of(fd, path))) return REAL(fsync)(fd);
    step(path);
    const char *ignored = getenv("POWER_IGNORE");
    if (ignored && !fnmatch(ignored, path, 0)) return 0;
    // A real sync takes time, so a cut at a random moment often comes just before one has taken effect.
    usleep(300);
    pthread_mutex_lock(&recording);
    require(!fstat(fd, &status), path);
    (S_ISDIR(status.st_mode) ? record_directory : record_file)(fd, &status);
    pthread_mutex_unlock(&recording);
    return 0;
}

int fdatasync(int fd) { return fsync(fd); }

ssize_t write(int fd, const void *bytes, size_t len) {
    step_at(fd);
    return syscall(SYS_write, fd, bytes, len);
}

ssize_t pwrite64(int fd, const void *bytes, size_t len, off64_t at) {
    step_at(fd);
    return syscall(SYS_pwrite64, fd, bytes, len, at);
}

int ftruncate64(int fd, off64_t len) {
    step_at(fd);
    return syscall(SYS_ftruncate, fd, len);
}

int mkdir(const char *path, mode_t mode) {
    step(path);
    return REAL(mkdir)(path, mode);
}

int rename(const char *from, const char *to) {
    step(from);
    return REAL(rename)(from, to);
}

int unlink(const char *path) {
    step(path);
    return REAL(unlink)(path);
}
