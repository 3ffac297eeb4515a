// A driver that plays one GPU well enough for transfers. The host faults on the card's addresses, whose bytes lie in a
// second range, and the gather kernel refuses memory that is neither the card's nor pinned.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { INVALID = 1, FAULT = 700, HOST = 1, CARD = 2, MOST = 4096 };
typedef uint64_t Word;
typedef struct { Word start, size, kind, identity; int file; } Range;
typedef struct { int process, file; Word size; char spare[48]; } Handle;

static const Word SPACE = 1ull << 40;
static Word base, used, identities;
static Range ranges[MOST];
static int count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static Range find(Word start, Word size) {
    Range found = {0};
    pthread_mutex_lock(&lock);
    for (Range *it = ranges; it < ranges + count; it++)
        if (it->start <= start && start + size <= it->start + it->size) found = *it;
    pthread_mutex_unlock(&lock);
    return found;
}

static int add(Word start, Word size, Word kind, int file) {
    void *bytes = (void *)(start + SPACE);
    if (kind == CARD && mmap(bytes, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0) != bytes)
        return INVALID;
    pthread_mutex_lock(&lock);
    ranges[count++] = (Range){start, size, kind, ++identities, file};
    return pthread_mutex_unlock(&lock);
}

static int drop(Word start) {
    pthread_mutex_lock(&lock);
    Range *it = ranges;
    while (it < ranges + count && it->start != start) it++;
    int status = it < ranges + count ? 0 : INVALID;
    if (!status && it->kind == CARD) {
        mmap((void *)(start + SPACE), it->size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
        close(it->file);
    }
    if (!status) *it = ranges[--count];
    pthread_mutex_unlock(&lock);
    return status;
}

static void *reach(Word start, Word size) {
    Word kind = find(start, size).kind;
    return kind == CARD ? (void *)(start + SPACE) : kind == HOST ? (void *)start : NULL;
}

static int copy(void *to, void *from, Word size) { return to && from ? memmove(to, from, size), 0 : FAULT; }
static Word reserve(Word size) { return base + __sync_fetch_and_add(&used, (size | 4095) + 1); }

static int new_file(Word size) {
    int file = memfd_create("card", MFD_CLOEXEC);
    return ftruncate(file, size) ? -1 : file;
}

__attribute__((constructor)) static void start(void) {
    base = (Word)mmap(NULL, 2 * SPACE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

int cuDriverGetVersion(int *version) { return *version = 12000, 0; }
int cuGetErrorString(int status, char **text) { return *text = "the played driver refuses", 0; }
int cuDeviceGetCount(int *cards) { return *cards = 1, 0; }
int cuDeviceGetAttribute(int *value) { return *value = 9, 0; }
int cuDeviceGetPCIBusId(char *text) { return strcpy(text, "0000:01:00.0"), 0; }
int cuMemGetInfo_v2(Word *free) { return *free = 8ull << 30, 0; }
int cuMemAlloc_v2(Word *start, Word size) { return add(*start = reserve(size), size, CARD, new_file(size)); }
int cuMemFree_v2(Word start) { return drop(start); }
int cuMemHostRegister_v2(Word start, Word size) { return find(start, 1).kind ? INVALID : add(start, size, HOST, -1); }
int cuMemHostUnregister(Word start) { return drop(start); }
int cuMemcpyHtoDAsync_v2(Word to, void *from, Word size) { return copy(reach(to, size), from, size); }
int cuMemcpyDtoHAsync_v2(void *to, Word from, Word size) { return copy(to, reach(from, size), size); }
int cuMemsetD8Async(Word to, char byte, Word size) { return memset(reach(to, size), byte, size), 0; }
int cuMemCreate(Word *physical, Word size) { return *physical = new_file(size), 0; }
int cuMemRelease(Word physical) { return close(physical); }
int cuMemExportToShareableHandle(int *file, Word physical) { return *file = dup(physical), 0; }
int cuMemImportFromShareableHandle(Word *physical, Word file) { return *physical = dup(file), 0; }
int cuMemAddressReserve(Word *start, Word size) { return *start = reserve(size), 0; }
int cuMemMap(Word start, Word size, Word offset, Word physical) { return add(start, size, CARD, dup(physical)); }
int cuMemUnmap(Word start) { return drop(start); }
int cuIpcCloseMemHandle(Word start) { return drop(start); }

int cuMemHostAlloc(Word *start, Word size) {
    *start = (Word)mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return add(*start, size, HOST, -1);
}

int cuPointerGetAttributes(unsigned wanted, int *which, Word **values, Word address) {
    Range it = find(address, 1);
    Word known[] = {[2] = it.kind, [3] = address, [7] = it.identity, [11] = it.start, [12] = it.size};
    while (wanted--) *values[wanted] = known[which[wanted]];
    return 0;
}

int cuIpcGetMemHandle(Handle *handle, Word start) {
    Range it = find(start, 1);
    return *handle = (Handle){getpid(), it.file, it.size}, 0;
}

int cuIpcOpenMemHandle_v2(Word *start, Handle handle) {
    char path[64];
    sprintf(path, "/proc/%d/fd/%d", handle.process, handle.file);
    int file = handle.process == getpid() ? -1 : open(path, O_RDWR | O_CLOEXEC);
    return file < 0 ? INVALID : add(*start = reserve(handle.size), handle.size, CARD, file);
}

// The one kernel: four warps a block, and a team of them for each row of two addresses under the parts of a length.
int cuLaunchKernelEx(unsigned *blocks, void *function, Word **parameters) {
    Word team = parameters[0][4], count = (*blocks * 4 + team - 1) / team, low = (1ull << 52) - 1;
    Word(*rows)[2] = reach(parameters[0][2], count * sizeof *rows);
    for (Word row = 0; rows && row < count; row++) {
        Word to = rows[row][0], from = rows[row][1], size = to >> 52 << 11 | from >> 52;
        if (size > team * 8192 || size && copy(reach(to & low, size), reach(from & low, size), size)) return FAULT;
    }
    return rows ? 0 : FAULT;
}
