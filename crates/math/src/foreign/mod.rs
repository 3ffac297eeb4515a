//! Other people's libraries as back ends. They are opened at run time and privately, and each symbol is looked up
//! when it is first needed, so a library may lack any of them.

mod lower;
#[cfg(feature = "system")]
mod system;
#[cfg(feature = "vendor")]
mod vendor;

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};

#[cfg(feature = "system")]
pub use system::System;
#[cfg(feature = "vendor")]
pub use vendor::Vendor;

use crate::{Error, Result};

/// The most arguments that any of their functions takes.
const MOST_WORDS: usize = 20;

/// A function whose arguments are all integers or pointers.
#[derive(Clone, Copy)]
struct Function(unsafe extern "C" fn());

impl Function {
    /// # Safety
    /// The words must be its arguments, and `R` its result. The C convention lets further words be ignored.
    unsafe fn call<R>(self, words: &[usize]) -> R {
        type Word = usize;
        let mut all = [0; MOST_WORDS];
        all[..words.len()].copy_from_slice(words);
        macro_rules! spread {
            ($($slot:literal)*) => {
                std::mem::transmute::<unsafe extern "C" fn(), unsafe extern "C" fn($(spread!(@word $slot)),*) -> R>(self.0)($(all[$slot]),*)
            };
            (@word $slot:literal) => { Word };
        }
        // SAFETY: as the caller promises.
        unsafe { spread!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19) }
    }
}

/// Libraries that are searched in order. They are never closed, since they may have started threads.
struct Libraries {
    handles: Vec<&'static Library>,
    found: Mutex<HashMap<String, Option<Function>>>,
}

impl Libraries {
    fn new(handles: Vec<&'static Library>) -> Self {
        Self { handles, found: <_>::default() }
    }

    fn function(&self, name: &str) -> Option<Function> {
        // SAFETY: the symbol's address is only kept; `Function::call` says what it must be.
        let symbol = |library: &&Library| unsafe { library.get(name).map(|found| *found) }.ok();
        let look_up = || self.handles.iter().find_map(symbol).map(Function);
        *self
            .found
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(name.into())
            .or_insert_with(look_up)
    }
}

/// The first of `names` that loads. The error has the reason for each.
fn load(what: &str, names: &[&str], flags: i32) -> Result<&'static Library> {
    let mut reasons = Vec::new();
    for name in names {
        // SAFETY: these are numerical libraries, whose initialisers may run at any time.
        match unsafe { Library::open(Some(*name), RTLD_NOW | RTLD_LOCAL | flags) } {
            Ok(library) => return Ok(Box::leak(Box::new(library))),
            Err(error) => reasons.push(
                std::error::Error::source(&error)
                    .map_or_else(|| error.to_string(), ToString::to_string),
            ),
        }
    }
    Err(Error::Library { library: what.into(), reason: reasons.join("; ") })
}
