// A program's own handlers must get its wrong arguments, also from the static library.

#include <blas.h>
#include <cblas.h>

static int fortran_position, c_position;

void xerbla_(const char *name, const int *position, size_t length) { fortran_position = *position; }

void cblas_xerbla(int position, const char *name, const char *format, ...) { c_position = position; }

int main(void) {
    int one = 1, negative = -1;
    double x = 0;
    dger_(&one, &negative, &x, &x, &one, &x, &one, &x, &one);
    cblas_dger(CblasColMajor, 1, -1, x, &x, 1, &x, 1, &x, 1);
    return !(fortran_position == 2 && c_position == 3);
}
