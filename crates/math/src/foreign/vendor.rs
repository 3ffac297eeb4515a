//! cuBLAS, cuSOLVER and cuRAND. Each is loaded when a routine first needs it.

use std::collections::HashMap;
use std::sync::{Mutex, OnceLock, PoisonError};

use super::lower::{Encoded, Lowered, Word, blas_signature, fits, normalise, outcome, typed_name};
use super::{Libraries, load};
use crate::call::{Call, Outcome};
use crate::engine::Engine;
use crate::gpu::Gpu;
use crate::queue::Request;
use crate::routine::Family;
use crate::site::Site;
use crate::{Backend, Element, Error, Result, Routine};

/// The back end that calls NVIDIA's libraries, of CUDA 12 or 13. The loader must be able to find them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Vendor;

/// One of NVIDIA's libraries.
struct Product {
    name: &'static str,
    files: &'static [&'static str],
    /// The functions that make a handle, and that give it a stream.
    setup: [&'static str; 2],
    loaded: OnceLock<Result<Libraries>>,
    /// For each card and kind. Handles may not be shared, so the lock is held while work is put on a stream.
    handles: Mutex<Option<HashMap<[usize; 2], usize>>>,
}

impl Product {
    const fn new(
        name: &'static str,
        files: &'static [&'static str],
        setup: [&'static str; 2],
    ) -> Self {
        Self { name, files, setup, loaded: OnceLock::new(), handles: Mutex::new(None) }
    }

    fn libraries(&self) -> Result<&Libraries> {
        self.loaded
            .get_or_init(|| Ok(Libraries::new(vec![load(self.name, self.files, 0)?])))
            .as_ref()
            .map_err(Clone::clone)
    }

    fn function(&self, name: &str) -> Result<super::Function> {
        let missing =
            || Error::Library { library: self.name.into(), reason: format!("it lacks `{name}`") };
        self.libraries()?.function(name).ok_or_else(missing)
    }

    /// # Safety
    /// The words must be the function's arguments.
    unsafe fn call(&self, name: &str, words: &[usize]) -> Result<()> {
        // SAFETY: as the caller promises.
        checked(name, unsafe { self.function(name)?.call(words) })
    }

    /// Calls `action` with a handle of a kind, on the card and the stream of `gpu`.
    fn with_handle<T>(
        &self,
        gpu: Gpu,
        kind: usize,
        action: impl FnOnce(usize) -> Result<T>,
    ) -> Result<T> {
        let card = gpu.card().expect("the GPU is real");
        let (_current, mut handles) =
            (card.enter()?, self.handles.lock().unwrap_or_else(PoisonError::into_inner));
        let handle = handles.get_or_insert_default().entry([card.number, kind]).or_default();
        // SAFETY: the first function writes a handle, and only cuRAND's reads the kind. The second takes a stream.
        unsafe {
            if *handle == 0 {
                self.call(self.setup[0], &[std::ptr::from_mut(handle).expose_provenance(), kind])?;
            }
            self.call(self.setup[1], &[*handle, gpu.stream.0])?;
        }
        action(*handle)
    }
}

fn checked(function: &str, status: i32) -> Result<()> {
    if status == 0 { Ok(()) } else { Err(Error::Vendor { function: function.into(), status }) }
}

static CUBLAS: Product = Product::new(
    "cuBLAS",
    &["libcublas.so.13", "libcublas.so.12"],
    ["cublasCreate_v2", "cublasSetStream_v2"],
);
static CUSOLVER: Product = Product::new(
    "cuSOLVER",
    &["libcusolver.so.12", "libcusolver.so.11"],
    ["cusolverDnCreate", "cusolverDnSetStream"],
);
#[cfg(feature = "rng")]
static CURAND: Product =
    Product::new("cuRAND", &["libcurand.so.10"], ["curandCreateGenerator", "curandSetStream"]);

/// cuSOLVER's signature of a routine, and that of its question for the size of the workspace.
fn solver_signatures(routine: Routine) -> Option<[&'static str; 2]> {
    use Routine::*;
    let alike =
        |signature: &'static str| [signature, signature.split(" work").next().unwrap_or_default()];
    Some(match routine {
        Getrf => ["a.rows a.columns a a.ld work pivots info", "a.rows a.columns a a.ld"],
        Getrs => ["trans a.rows b.columns a a.ld pivots b b.ld info", ""],
        Potrf | Potri => alike("a.uplo a.rows a a.ld work lwork info"),
        Potrs => ["a.uplo a.rows b.columns a a.ld b b.ld info", ""],
        Sytrf => ["a.uplo a.rows a a.ld pivots work lwork info", "a.rows a a.ld"],
        Geqrf => ["a.rows a.columns a a.ld taus work lwork info", "a.rows a.columns a a.ld"],
        Orgqr => alike("a.rows a.columns taus.rows a a.ld taus work lwork info"),
        Ormqr => alike("side trans c.rows c.columns taus.rows a a.ld taus c c.ld work lwork info"),
        Sytrd => alike("a.uplo a.rows a a.ld d e taus work lwork info"),
        Orgtr => alike("a.uplo a.rows a a.ld taus work lwork info"),
        Ormtr => alike("side a.uplo trans c.rows c.columns a a.ld taus c c.ld work lwork info"),
        Gebrd => ["a.rows a.columns a a.ld d e q_taus p_taus work lwork info", "a.rows a.columns"],
        Orgbr => alike("vect a.rows a.columns reduced a a.ld taus work lwork info"),
        Syevd => alike("jobz a.uplo a.rows a a.ld values work lwork info"),
        Sygvd => alike("itype jobz a.uplo a.rows a a.ld b b.ld values work lwork info"),
        Gesvd => [
            "u.job vt.job a.rows a.columns a a.ld values u u.ld vt vt.ld work lwork null info",
            "a.rows a.columns",
        ],
        _ => return None,
    })
}

/// The library that has a routine, its function there, and its two signatures.
fn entry(
    routine: Routine,
    element: Element,
) -> Option<(&'static Product, String, [&'static str; 2])> {
    let name = typed_name(routine, element)?;
    let name = name[..1].to_uppercase() + &name[1..];
    let signature = match routine {
        // cuBLAS writes this product to a third matrix, which may be the second.
        Routine::Trmm => {
            Some("side a.uplo a.trans a.diag b.rows b.columns alpha a a.ld b b.ld b b.ld")
        }
        _ => blas_signature(routine),
    };
    let of_solver = || Some((&CUSOLVER, format!("cusolverDn{name}"), solver_signatures(routine)?));
    signature
        .map(|signature| (&CUBLAS, format!("cublas{name}_v2"), [signature, ""]))
        .or_else(of_solver)
}

impl Vendor {
    /// The name of each of its libraries, and whether that can be loaded.
    pub fn libraries() -> Vec<(&'static str, Result<()>)> {
        let products = [
            &CUBLAS,
            &CUSOLVER,
            #[cfg(feature = "rng")]
            &CURAND,
        ];
        products.map(|product| (product.name, product.libraries().map(drop))).into()
    }
}

impl Backend for Vendor {
    fn server(&self, request: Request) -> Result<Option<&str>> {
        if request.site.card().is_none() {
            return Ok(None);
        }
        #[cfg(feature = "rng")]
        if request.routine == Routine::Generate {
            let serves =
                request.draw.is_none_or(|draw| random_function(draw, request.element).is_some());
            return serves.then(|| CURAND.libraries().map(|_| CURAND.name)).transpose();
        }
        let Some((product, name, _)) =
            entry(request.routine, request.element).filter(|_| request.call.is_none_or(fits))
        else {
            return Ok(None);
        };
        Ok(product.libraries()?.function(&name).map(|_| product.name))
    }

    fn run(&self, request: Request, call: &Call) -> Result<Outcome> {
        let Site::Gpu(gpu) = *request.site else { unreachable!("the call has a server") };
        #[cfg(feature = "rng")]
        if let Some(draw) = request.draw {
            return generate(gpu, draw, call.views()[0]).map(|()| Outcome::default());
        }
        let (product, name, signatures) =
            entry(call.routine, call.element()).expect("the call has a server");
        product.with_handle(gpu, 0, |handle| {
            (0..call.count).try_fold(Outcome::default(), |_, index| {
                run_one(gpu, (product, handle), &name, signatures, &normalise(call.nth(index)))
            })
        })
    }

    fn describe(&self) -> String {
        "cuBLAS, cuSOLVER, cuRAND".into()
    }
}

fn run_one(
    gpu: Gpu,
    (product, handle): (&Product, usize),
    name: &str,
    signatures: [&'static str; 2],
    call: &Call,
) -> Result<Outcome> {
    let (lowered, mut result) = (Lowered::new(gpu, call, signatures[0]), [0_u64; 2]);
    let result_place = result.as_mut_ptr().expose_provenance();
    let invoke = |name: &str, signature, own: &dyn Fn(&str) -> Word| {
        let encoded = Encoded::new(&lowered.words(signature), false, own);
        // SAFETY: that is the function's signature, and the call has been checked. A function that returns a number
        // or a size takes the place for it last, and any other ignores that word.
        unsafe { product.call(name, &[&[handle], &encoded.words[..], &[result_place]].concat()) }
    };
    if call.routine.family() == Family::Lapack {
        if !signatures[1].is_empty() {
            invoke(&format!("{name}_bufferSize"), signatures[1], &|name| {
                unreachable!("no question has {name}")
            })?;
        }
        let (work, spare) = (
            gpu.temporary(call.element(), [result[0] as u32 as usize, 1]),
            gpu.temporary(Element::I32, [1, 1]),
        );
        invoke(name, signatures[0], &|name| match name {
            "work" => Word::Address(work.start),
            "lwork" => Word::Int(work.rows),
            "info" => {
                Word::Address(call.infos.map_or(spare.start, |infos| infos.operand.view.start))
            }
            _ => Word::Int(0),
        })?;
    } else {
        invoke(name, signatures[0], &|name| unreachable!("the BLAS has no {name}"))?;
    }
    lowered.finish();
    Ok(outcome(call, result))
}

/// cuRAND's kind of generator for a draw, and the function that makes its values.
#[cfg(feature = "rng")]
fn random_function(draw: &crate::random::Draw, element: Element) -> Option<(usize, String)> {
    use crate::{Algorithm, Distribution};
    let kind = match draw.generator.algorithm() {
        Algorithm::Philox4x32x10 => 161,
        Algorithm::Mrg32k3a => 121,
        _ => return None,
    };
    let name = match draw.distribution {
        Distribution::Uniform { .. } if element.is_field() => "Uniform",
        Distribution::Gaussian { .. } => "Normal",
        Distribution::Lognormal { .. } => "LogNormal",
        Distribution::Poisson { .. } => "Poisson",
        Distribution::Bits | Distribution::UniformBits => "",
        _ => return None,
    };
    Some((
        kind,
        format!("curandGenerate{name}{}", if element == Element::F64 { "Double" } else { "" }),
    ))
}

/// The values are cuRAND's own, from its generator with our seed, moved on by as many outputs as ours.
#[cfg(feature = "rng")]
fn generate(gpu: Gpu, draw: &crate::random::Draw, out: crate::View) -> Result<()> {
    use crate::Distribution;
    let (kind, name) = random_function(draw, out.element).expect("the call has a server");
    let (first, second, shift, scale) = match draw.distribution {
        Distribution::Uniform { low, high } => (0.0, 0.0, low, high - low),
        Distribution::Gaussian { mean, deviation } => (mean, deviation, 0.0, 1.0),
        Distribution::Lognormal { mean, deviation, shift, scale } => {
            (mean, deviation, shift, scale)
        }
        Distribution::Poisson { mean } => (mean, 0.0, 0.0, 1.0),
        _ => (0.0, 0.0, 0.0, 1.0),
    };
    // Normal values come in aligned pairs.
    let values = gpu.temporary(out.element, [out.rows.next_multiple_of(2), 1]);
    CURAND.with_handle(gpu, kind, |handle| {
        let ([seed, offset], function) = (draw.generator.history, CURAND.function(&name)?.0);
        type Generate<Real> = unsafe extern "C" fn(usize, *mut u8, usize, Real, Real) -> i32;
        // SAFETY: each takes a generator, memory and its length; and then up to two parameters, which are `f32` only
        // for `f32` values.
        unsafe {
            CURAND.call("curandSetPseudoRandomGeneratorSeed", &[handle, seed as usize])?;
            CURAND.call("curandSetGeneratorOffset", &[handle, offset as usize])?;
            checked(
                &name,
                match out.element {
                    Element::F32 => {
                        std::mem::transmute::<unsafe extern "C" fn(), Generate<f32>>(function)(
                            handle,
                            values.start,
                            values.rows,
                            first as f32,
                            second as f32,
                        )
                    }
                    _ => std::mem::transmute::<unsafe extern "C" fn(), Generate<f64>>(function)(
                        handle,
                        values.start,
                        values.rows,
                        first,
                        second,
                    ),
                },
            )
        }
    })?;
    if shift != 0.0 {
        gpu.fill(shift.into(), out);
    }
    // Words are copied as the floats that have their bits.
    let [values, out] = [values.rows(0..out.rows), out].map(|view| crate::View {
        element: if view.element.is_field() { view.element } else { Element::F32 },
        ..view
    });
    gpu.combine(scale.into(), values, f64::from(shift != 0.0).into(), out);
    Ok(())
}
