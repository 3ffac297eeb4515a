//! A system's BLAS and LAPACK, through their Fortran symbols with 32-bit integers.

use std::sync::Arc;

use seamweld_device::OutOfMemory;

use super::lower::{Encoded, Lowered, Word, blas_signature, fits, normalise, outcome, typed_name};
use super::{Function, Libraries, load};
use crate::call::{Call, Outcome};
use crate::cpu::Cpu;
use crate::engine::Engine;
use crate::queue::Request;
use crate::routine::Family;
use crate::{Backend, Element, Error, Result, Routine};

/// Makes a library prefer its own symbols, so that its LAPACK reaches its own BLAS even if ours is preloaded.
const RTLD_DEEPBIND: i32 = 8;

/// From about this order on, OpenBLAS's factorisations use threads, and then more stack than a Rust thread has. So
/// those calls get a thread of their own.
const SMALLEST_THREADED: usize = 64;
const STACK_BYTES: usize = 64 << 20;

/// The back end that calls a system's libraries, such as OpenBLAS, MKL, BLIS or Netlib's. They use their own threads.
#[derive(Clone)]
pub struct System {
    name: String,
    libraries: Arc<Libraries>,
}

impl System {
    /// These libraries, by path or by a name that the loader can find. A routine comes from the first that has it.
    pub fn open<'a>(paths: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        let paths: Vec<_> = paths.into_iter().collect();
        let handles =
            paths.iter().map(|path| load(path, &[path], RTLD_DEEPBIND)).collect::<Result<_>>()?;
        Self::checked(paths.join(","), Libraries::new(handles))
    }

    /// The first of OpenBLAS, MKL, FlexiBLAS, `liblapack` and `libblas` that the loader can find.
    pub fn find() -> Result<Self> {
        let names = [
            "libopenblas.so.0",
            "libmkl_rt.so",
            "libflexiblas.so.3",
            "liblapack.so.3",
            "libblas.so.3",
        ];
        Self::checked(
            "default".into(),
            Libraries::new(vec![load("a system BLAS", &names, RTLD_DEEPBIND)?]),
        )
    }

    fn checked(name: String, libraries: Libraries) -> Result<Self> {
        match libraries.function("dgemm_") {
            Some(_) => Ok(Self { name: format!("system:{name}"), libraries: libraries.into() }),
            None => Err(Error::Library {
                library: name,
                reason: "it is no BLAS: it lacks `dgemm_`".into(),
            }),
        }
    }

    fn run_each(&self, call: &Call) -> Result<Outcome> {
        let (function, signature) =
            self.function(call.routine, call.element()).expect("the call has a server");
        (0..call.count).try_fold(Outcome::default(), |_, index| {
            let call = normalise(call.nth(index));
            let lowered = Lowered::new(Cpu::SERIAL, &call, signature);
            let words = lowered.words(signature);
            // SAFETY: that is the function's signature, and the call has been checked.
            let outcome = unsafe {
                if call.routine.family() == Family::Lapack {
                    lapack(function, &call, &words)
                } else {
                    Ok(blas(function, &call, words))
                }
            };
            lowered.finish();
            outcome
        })
    }

    fn function(&self, routine: Routine, element: Element) -> Option<(Function, &'static str)> {
        let name = typed_name(routine, element)?;
        // Libraries disagree on how Fortran returns a complex number.
        let is_complex_dot = routine.family() == Family::Dot && element.is_complex();
        let function = self.libraries.function(&if is_complex_dot {
            format!("cblas_{name}_sub")
        } else {
            format!("{name}_")
        });
        function.zip(blas_signature(routine).or(lapack_signature(routine, element.is_complex())))
    }
}

fn lapack_signature(routine: Routine, is_complex: bool) -> Option<&'static str> {
    use Routine::*;
    Some(match routine {
        Getrf => "a.rows a.columns a a.ld pivots info",
        Getrs => "trans a.rows b.columns a a.ld pivots b b.ld info",
        Getri => "a.rows a a.ld pivots work lwork info",
        Gesv => "a.rows b.columns a a.ld pivots b b.ld info",
        Potrf | Potri => "a.uplo a.rows a a.ld info",
        Potrs => "a.uplo a.rows b.columns a a.ld b b.ld info",
        Sytrf | Hetrf => "a.uplo a.rows a a.ld pivots work lwork info",
        Trtrs => "a.uplo a.trans a.diag a.rows b.columns a a.ld b b.ld info",
        Gels => "trans a.rows a.columns b.columns a a.ld b b.ld work lwork info",
        Geqrf | Gerqf => "a.rows a.columns a a.ld taus work lwork info",
        Orgqr => "a.rows a.columns taus.rows a a.ld taus work lwork info",
        Ormqr | Ormrq => "side trans c.rows c.columns taus.rows a a.ld taus c c.ld work lwork info",
        Sytrd => "a.uplo a.rows a a.ld d e taus work lwork info",
        Orgtr => "a.uplo a.rows a a.ld taus work lwork info",
        Ormtr => "side a.uplo trans c.rows c.columns a a.ld taus c c.ld work lwork info",
        Gebrd => "a.rows a.columns a a.ld d e q_taus p_taus work lwork info",
        Orgbr => "vect a.rows a.columns reduced a a.ld taus work lwork info",
        Syevd if is_complex => {
            "jobz a.uplo a.rows a a.ld values work lwork rwork lrwork iwork liwork info"
        }
        Syevd => "jobz a.uplo a.rows a a.ld values work lwork iwork liwork info",
        Sygvd if is_complex => {
            "itype jobz a.uplo a.rows a a.ld b b.ld values work lwork rwork lrwork iwork liwork info"
        }
        Sygvd => "itype jobz a.uplo a.rows a a.ld b b.ld values work lwork iwork liwork info",
        Gesvd if is_complex => {
            "u.job vt.job a.rows a.columns a a.ld values u u.ld vt vt.ld work lwork rwork info"
        }
        Gesvd => "u.job vt.job a.rows a.columns a a.ld values u u.ld vt vt.ld work lwork info",
        _ => return None,
    })
}

impl Backend for System {
    fn server(&self, request: Request) -> Result<Option<&str>> {
        let serves = request.site.is_cpu()
            && request.call.is_none_or(fits)
            && self.function(request.routine, request.element).is_some();
        Ok(serves.then_some(&self.name))
    }

    fn run(&self, request: Request, call: &Call) -> Result<Outcome> {
        if call.routine.family() != Family::Lapack || request.order < SMALLEST_THREADED {
            return self.run_each(call);
        }
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new()
                .stack_size(STACK_BYTES)
                .spawn_scoped(scope, || self.run_each(call));
            let thread = thread.map_err(|_| OutOfMemory { bytes: STACK_BYTES })?;
            thread.join().unwrap_or_else(|payload| std::panic::resume_unwind(payload))
        })
    }

    fn describe(&self) -> String {
        self.name.clone()
    }
}

/// # Safety
/// The words must be the function's arguments.
unsafe fn blas(function: Function, call: &Call, mut words: Vec<Word>) -> Outcome {
    let (element, mut result) = (call.element(), [0_u64; 2]);
    let is_c = call.routine.family() == Family::Dot && element.is_complex();
    words.extend(is_c.then_some(Word::Address(result.as_mut_ptr().cast())));
    let encoded = Encoded::new(&words, !is_c, |name| unreachable!("the BLAS has no {name}"));
    // SAFETY: as the caller promises. A float comes back in the low bits of the register that a double would.
    unsafe {
        match call.routine {
            Routine::Iamax | Routine::Iamin => {
                result[0] = function.call::<u32>(&encoded.words).into()
            }
            Routine::Dot | Routine::Asum | Routine::Nrm2 if !is_c => {
                result[0] = function.call::<f64>(&encoded.words).to_bits()
            }
            _ => function.call(&encoded.words),
        }
    }
    outcome(call, result)
}

/// Asks for the sizes of the workspaces, and then does the work.
///
/// # Safety
/// The words must be the function's arguments.
unsafe fn lapack(function: Function, call: &Call, words: &[Word]) -> Result<Outcome> {
    let (element, order, mut info) = (call.element(), call.views()[0].columns, 0_i32);
    let info_place = Word::Address((&raw mut info).cast());
    let run = |sizes: Option<[usize; 3]>| {
        let types = [element, element.real(), Element::I32];
        let spaces = [0, 1, 2]
            .map(|at| Cpu::SERIAL.temporary(types[at], [sizes.map_or(1, |sizes| sizes[at]), 1]));
        spaces.iter().for_each(|space| Cpu::SERIAL.clear(space.rows(0..1)));
        let encoded = Encoded::new(words, true, |name| {
            let at = ["work", "rwork", "iwork"]
                .iter()
                .position(|space| *space == name.trim_start_matches('l'));
            match at {
                Some(at) if name.starts_with('l') => {
                    Word::Int(sizes.map_or(usize::MAX, |sizes| sizes[at]))
                }
                Some(at) => Word::Address(spaces[at].start),
                None => info_place,
            }
        });
        // SAFETY: as the caller promises, and each workspace has the size that is given.
        unsafe { function.call::<()>(&encoded.words) };
        // A size may have been rounded down to an `f32`, and `gesvd` does not say what real workspace it needs.
        let size = |at: usize| (spaces[at].get(0, 0).re * 1.000_001) as usize + 1;
        [
            size(0),
            size(1).max(5 * order),
            crate::site::Site::Cpu(Cpu::SERIAL).integers(spaces[2].rows(0..1))[0].max(1) as usize,
        ]
    };
    let has_workspace = words.iter().any(|word| matches!(word, Word::Own("lwork")));
    run(Some(if has_workspace { run(None) } else { [1; 3] }));
    if info < 0 {
        return Err(Error::Vendor { function: call.name().into(), status: info });
    }
    call.infos.inspect(|infos| Cpu::SERIAL.fill(f64::from(info).into(), infos.operand.view));
    Ok(Outcome::default())
}
