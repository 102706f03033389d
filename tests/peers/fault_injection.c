// An LD_PRELOAD library that counts the calls that modify files under FAULT_DIRECTORY and injects a fault into one.
// FAULT_INDEX is the 1-based call index. FAULT_MODE is "kill" (SIGKILL before the call), "once" (the call fails) or
// "full" (the call and every later write fail). The file FAULT_MARKER is created when the call is reached.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define NEXT(name) ((typeof(&name))dlsym(RTLD_NEXT, #name))

static atomic_long call_count;

static int should_fail(const char *path, int needs_space) {
    if (strncmp(path, getenv("FAULT_DIRECTORY"), strlen(getenv("FAULT_DIRECTORY"))) && path[0] == '/') return 0;
    const char *mode = getenv("FAULT_MODE");
    long index = ++call_count, fault_index = atol(getenv("FAULT_INDEX"));
    if (index == fault_index) {
        syscall(SYS_mkdirat, AT_FDCWD, getenv("FAULT_MARKER"), 0700);
        if (!strcmp(mode, "kill")) raise(SIGKILL);
    } else if (index < fault_index || !needs_space || strcmp(mode, "full")) {
        return 0;
    }
    errno = needs_space ? ENOSPC : EACCES;
    return 1;
}

static int should_fail_descriptor(int descriptor) {
    char link[32], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    return readlink(link, path, sizeof path - 1) > 0 && path[0] == '/' && should_fail(path, 1);
}

int open64(const char *path, int flags, ...) {
    va_list arguments;
    va_start(arguments, flags);
    int mode = va_arg(arguments, int);
    va_end(arguments);
    return (flags & O_CREAT) && should_fail(path, 1) ? -1 : NEXT(open64)(path, flags, mode);
}

int mkdir(const char *path, mode_t mode) { return should_fail(path, 1) ? -1 : syscall(SYS_mkdirat, AT_FDCWD, path, mode); }
int rename(const char *from, const char *to) { return should_fail(to, 0) ? -1 : NEXT(rename)(from, to); }
int unlink(const char *path) { return should_fail(path, 0) ? -1 : NEXT(unlink)(path); }
int unlinkat(int at, const char *path, int flags) { return should_fail(path, 0) ? -1 : NEXT(unlinkat)(at, path, flags); }
int rmdir(const char *path) { return should_fail(path, 0) ? -1 : NEXT(rmdir)(path); }
int fsync(int descriptor) { return should_fail_descriptor(descriptor) ? -1 : 0; }

int linkat(int from_at, const char *from, int to_at, const char *to, int flags) {
    return should_fail(to, 0) ? -1 : NEXT(linkat)(from_at, from, to_at, to, flags);
}

ssize_t write(int descriptor, const void *bytes, size_t count) {
    return should_fail_descriptor(descriptor) ? -1 : NEXT(write)(descriptor, bytes, count);
}

ssize_t pwrite64(int descriptor, const void *bytes, size_t count, off64_t offset) {
    return should_fail_descriptor(descriptor) ? -1 : NEXT(pwrite64)(descriptor, bytes, count, offset);
}
