//! What a BLAS offers beside arithmetic: its error handlers and its number of threads.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::io::Write;
use std::sync::atomic::{AtomicI32, AtomicUsize, Ordering::Relaxed};

use seamweld_device::Topology;
use seamweld_math::Error;

use crate::call::{Call, Symbol};

/// The first of these that holds a positive number sets the number of threads.
const THREAD_VARIABLES: [&str; 6] = [
    "SEAMWELD_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "GOTO_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "OMP_NUM_THREADS",
];

/// The loader runs this, so that no call pays for the compiler's tables, and no `fork` finds them half built.
#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = {
    extern "C" fn prepare() {
        seamweld_math::raw::prepare();
    }
    prepare
};

/// Zero until it is first needed.
static THREADS: AtomicUsize = AtomicUsize::new(0);

#[inline]
pub fn threads() -> usize {
    #[cold]
    fn from_environment() -> usize {
        // Every routine asks for its threads before it does any work.
        seamweld_math::raw::set_last_resort(abort);
        // OpenMP takes a list, with a number for each level of nesting.
        let setting = |name| std::env::var(name).ok()?.split(',').next()?.trim().parse().ok();
        let wanted = THREAD_VARIABLES.into_iter().filter_map(setting).find(|&count| count > 0);
        let threads = wanted.unwrap_or(Topology::get().cores).min(Topology::get().threads);
        THREADS.store(threads, Relaxed);
        threads
    }
    match THREADS.load(Relaxed) {
        0 => from_environment(),
        threads => threads,
    }
}

/// Sets the most threads that a call uses. Zero goes back to the environment's setting.
#[unsafe(no_mangle)]
extern "C" fn seamweld_set_num_threads(threads: c_int) {
    seamweld_math::raw::set_last_resort(abort);
    THREADS.store((threads.max(0) as usize).min(Topology::get().threads), Relaxed);
}

#[unsafe(no_mangle)]
extern "C" fn seamweld_get_num_threads() -> c_int {
    threads() as c_int
}

fn say(message: std::fmt::Arguments) {
    // With nowhere to write, there is nobody to tell.
    _ = writeln!(std::io::stderr(), "{message}");
}

/// No routine can report a failure of the machine, and to return would leave a wrong result. A panic, which would be
/// a bug, also ends the process when it reaches an exported function.
fn abort(error: &Error) -> ! {
    say(format_args!("libseamweld_blas cannot go on: {error}"));
    std::process::abort()
}

/// The position of an argument, from 1 and without the layout.
pub fn position(symbol: &Symbol, argument: &str) -> usize {
    symbol.arguments.iter().position(|&name| name == argument).map_or(0, |index| index + 1)
}

/// Hands a wrong argument to the program's handler, or else prints it.
#[cold]
pub fn report(call: Call, argument: &str) {
    let [before, prefix, stem, after] = call.symbol.name;
    let handler = program_handler(before, after);
    let (is_c, own) = (before.ends_with("cblas_"), position(call.symbol, argument));
    if handler.is_null() {
        let (name, number) = (call.symbol.name.concat(), own + usize::from(is_c));
        say(format_args!(
            "libseamweld_blas: {name}: argument {number} (`{argument}`) has an illegal value"
        ));
    } else if is_c {
        let name = CString::new(format!("cblas_{prefix}{stem}")).expect("a name has no null byte");
        let twin = position(
            call.symbol,
            if call.is_row_major() { counterpart(stem, argument) } else { argument },
        );
        type Handler = unsafe extern "C" fn(i64, *const c_char, *const c_char, ...);
        let number = if twin == 0 { own } else { twin } as i64 + 1;
        // SAFETY: that is the handler's standard type, and a narrower integer is the low half of this one.
        unsafe {
            std::mem::transmute::<*mut c_void, Handler>(handler)(
                number,
                name.as_ptr(),
                c"".as_ptr(),
            )
        };
    } else {
        let name = format!("{:6}\0", format!("{prefix}{stem}").to_uppercase());
        type Handler = unsafe extern "C" fn(*const u8, &i64, usize);
        // SAFETY: as above.
        unsafe {
            std::mem::transmute::<*mut c_void, Handler>(handler)(
                name.as_ptr(),
                &(own as i64),
                name.len() - 1,
            )
        };
    }
}

/// Handlers expect the positions of the column-major call that a row-major one is equal to.
fn counterpart<'a>(stem: &str, argument: &'a str) -> &'a str {
    match argument {
        "m" => "n",
        "n" => "m",
        "kl" => "ku",
        "ku" => "kl",
        "lda" if stem == "gemm" => "ldb",
        "ldb" if stem == "gemm" => "lda",
        "incx" if matches!(stem, "ger" | "geru" | "gerc" | "her2" | "hpr2") => "incy",
        "incy" if matches!(stem, "ger" | "geru" | "gerc" | "her2" | "hpr2") => "incx",
        _ => argument,
    }
}

/// The handler with these affixes that the loader prefers, unless that is the shared library's own. A direct call would
/// always reach ours.
fn program_handler(before: &str, after: &str) -> *mut c_void {
    let name = CString::new(format!("{before}xerbla{after}")).expect("a name has no null byte");
    // SAFETY: the name is a C string, and all zeros is a valid `Dl_info`, which the call fills in.
    unsafe {
        let library = |address: *const c_void| {
            let mut info: libc::Dl_info = std::mem::zeroed();
            libc::dladdr(address, &mut info);
            info.dli_fbase
        };
        let own = library(THREADS.as_ptr().cast());
        if own == library(libc::getauxval(libc::AT_PHDR) as *const c_void) {
            // In a static link, the linker has chosen already.
            return if before.ends_with("cblas_") { cblas_xerbla as _ } else { xerbla_ as _ };
        }
        let handler = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        if library(handler) == own { std::ptr::null_mut() } else { handler }
    }
}

/// For libraries that are built on the BLAS, such as LAPACK.
#[unsafe(no_mangle)]
unsafe extern "C" fn xerbla_(name: *const u8, position: &c_int, length: usize) {
    // SAFETY: Fortran passes the text's length. C callers pass it as an `int`, in the low half.
    let name = String::from_utf8_lossy(unsafe {
        std::slice::from_raw_parts(name, (length as u32).min(32) as usize)
    });
    say(format_args!(
        "{}: argument {position} has an illegal value",
        name.trim_end_matches([' ', '\0'])
    ));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cblas_xerbla(position: c_int, name: *const c_char) {
    // SAFETY: the name is a C string.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    say(format_args!("{name}: argument {position} has an illegal value"));
}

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

#[unsafe(no_mangle)]
unsafe extern "C" fn xerbla_array_(name: *const u8, length: &c_int, position: &c_int) {
    // SAFETY: the name has that length.
    unsafe { xerbla_(name, position, (*length).max(0) as usize) };
}

/// Programs that were built against Netlib's CBLAS may refer to this. Nothing here does.
#[unsafe(export_name = "RowMajorStrg")]
static ROW_MAJOR_FLAG: AtomicI32 = AtomicI32::new(0);
