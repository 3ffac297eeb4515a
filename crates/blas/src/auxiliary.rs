//! What Netlib's BLAS exports beside its routines, and programs that were built against it may refer to.

use std::ffi::c_int;
use std::sync::atomic::AtomicI32;

#[unsafe(no_mangle)]
extern "C" fn lsame_(a: &u8, b: &u8) -> c_int {
    a.eq_ignore_ascii_case(b).into()
}

#[unsafe(no_mangle)]
extern "C" fn scabs1_([re, im]: &[f32; 2]) -> f32 {
    re.abs() + im.abs()
}

#[unsafe(no_mangle)]
extern "C" fn dcabs1_([re, im]: &[f64; 2]) -> f64 {
    re.abs() + im.abs()
}

#[unsafe(no_mangle)]
extern "C" fn cblas_scabs1(number: &[f32; 2]) -> f32 {
    scabs1_(number)
}

#[unsafe(no_mangle)]
extern "C" fn cblas_dcabs1(number: &[f64; 2]) -> f64 {
    dcabs1_(number)
}

#[unsafe(export_name = "RowMajorStrg")]
static ROW_MAJOR_FLAG: AtomicI32 = AtomicI32::new(0);
