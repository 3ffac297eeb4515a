// Solves a linear system through LAPACK, and checks the solution through CBLAS.

#include <stdio.h>
#include <stdlib.h>

#include <cblas.h>
#include <lapack.h>

enum { N = 300 };
static double a[N * N], factors[N * N], b[N], x[N];

int main(void) {
    for (int i = 0; i < N * N; i++) a[i] = factors[i] = (double)rand() / RAND_MAX - 0.5;
    for (int i = 0; i < N; i++) b[i] = x[i] = 1;

    int n = N, one = 1, pivots[N], info;
    dgesv_(&n, &one, factors, &n, pivots, x, &n, &info);

    cblas_dgemv(CblasColMajor, CblasNoTrans, N, N, -1, a, N, x, 1, 1, b, 1);
    double residual = cblas_dnrm2(N, b, 1);
    printf("|b - Ax| = %.1e on %d threads\n", residual, seamweld_get_num_threads());
    return info == 0 && residual < 1e-9 ? EXIT_SUCCESS : EXIT_FAILURE;
}
