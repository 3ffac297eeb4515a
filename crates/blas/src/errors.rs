//! Wrong arguments, their handlers, and failures of the machine.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::io::Write;

use seamweld_math::Error;

use crate::call::{Call, Symbol};

fn say(message: std::fmt::Arguments) {
    // With nowhere to write, there is nobody to tell.
    _ = writeln!(std::io::stderr(), "{message}");
}

/// No routine can report a failure of the machine, and to return would leave a wrong result. A panic, which would be
/// a bug, also ends the process when it reaches an exported function.
pub fn abort(error: &Error) -> ! {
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
        let own = library(program_handler as *const c_void);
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
unsafe extern "C" fn xerbla_array_(name: *const u8, length: &c_int, position: &c_int) {
    // SAFETY: the name has that length.
    unsafe { xerbla_(name, position, (*length).max(0) as usize) };
}
