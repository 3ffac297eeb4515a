/* Times a Fortran routine for math_libraries.py, since a call from Python takes longer than many routines do. */
#include <string.h>
#include <time.h>

typedef void *P;
typedef void Routine(P, P, P, P, P, P, P, P, P, P, P, P, P, P, P, P, P, P, P, P);

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

/* The seconds of one of `count` calls. Each first restores the `bytes` that the routine overwrites. That is timed too
 * if there are several calls, so the caller subtracts the time of a null routine. */
double seconds_a_call(Routine *routine, P *a, long count, void *written, const void *original, size_t bytes) {
    double start = 0;
    for (long call = 0; call < count; call++) {
        if (call == 0 && count > 1) start = now();
        if (bytes) memcpy(written, original, bytes);
        if (count == 1) start = now();
        if (routine)
            routine(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11], a[12], a[13], a[14],
                    a[15], a[16], a[17], a[18], a[19]);
    }
    return (now() - start) / count;
}
