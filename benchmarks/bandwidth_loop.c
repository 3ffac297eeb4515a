// The independent loop that bandwidth.py checks executor C against. It shares no code and no clock with it.
// Usage: loop copy|read THREADS BYTES. Prints the mean GB/s of ten passes.
#define _GNU_SOURCE
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

typedef unsigned Line __attribute__((vector_size(64)));
enum { WARMUPS = 3, PASSES = 10, STREAMS = 4, LINES_AHEAD = 32, HUGE_PAGE = 2 << 20 };

static Line *allocate(size_t bytes) {
    Line *lines = aligned_alloc(HUGE_PAGE, bytes);
    madvise(lines, bytes, MADV_HUGEPAGE);
    for (size_t word = 0; word < bytes / 4; word++) ((unsigned *)lines)[word] = word * 2654435761u;
    return lines;
}

static void read_lines(const Line *lines, size_t count, Line *total) {
    Line sum = {0};
    size_t part = count / STREAMS;
    for (size_t at = 0; at < part; at++)
        for (size_t stream = 0; stream < STREAMS; stream++) {
            __builtin_prefetch(lines + stream * part + at + LINES_AHEAD, 0, 2);
            sum += lines[stream * part + at];
        }
    *total = sum;
}

int main(int count, char **words) {
    if (count != 4) return 2;
    int copies = strcmp(words[1], "copy") == 0, threads = atoi(words[2]);
    size_t bytes = atol(words[3]), lines = bytes / sizeof(Line) / threads;
    Line *source = allocate(bytes), *destination = allocate(bytes);
    double start = 0;
    for (int pass = 0; pass < WARMUPS + PASSES; pass++) {
        if (pass == WARMUPS) start = omp_get_wtime();
#pragma omp parallel num_threads(threads) proc_bind(close)
        {
            size_t first = lines * omp_get_thread_num();
            if (copies) memcpy(destination + first, source + first, lines * sizeof(Line));
            else read_lines(source + first, lines, destination + first);
        }
    }
    printf("%f\n", bytes * PASSES / (omp_get_wtime() - start) / 1e9);
}
