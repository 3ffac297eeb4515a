//! Queues, and the back ends that serve them.

use std::sync::Arc;

use crate::call::{Argument, Call, Outcome};
use crate::cpu::Cpu;
use crate::engine::Engine;
use crate::error::catch;
use crate::routine::Family;
use crate::site::{Site, on_engine};
use crate::{Device, Element, Error, Native, Result, Routine, View};

/// What a back end is asked whether it has.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub(crate) site: &'a Site,
    pub(crate) routine: Routine,
    pub(crate) element: Element,
    /// The longer side of the first operand.
    pub(crate) order: usize,
    /// The call itself, unless this is only a question.
    pub call: Option<&'a Call>,
    #[cfg(feature = "rng")]
    pub(crate) draw: Option<&'a crate::random::Draw>,
}

/// An implementation of the routines. Only this crate has any.
pub trait Backend: Send + Sync {
    /// The name of the back end that would serve the request, if this has one. It is an error if a library that
    /// would have to be asked cannot be loaded.
    #[doc(hidden)]
    fn server(&self, request: Request) -> Result<Option<&str>>;

    /// Does a call that has passed its checks and has a server. If it can fail, it has `infos`.
    #[doc(hidden)]
    fn run(&self, request: Request, call: &Call) -> Result<Outcome>;

    /// Its name, or those of its parts.
    fn describe(&self) -> String;
}

/// Back ends that are chosen at run time. Each routine goes to the first that has it.
#[derive(Clone)]
pub struct Chain(pub Vec<Arc<dyn Backend>>);

impl Backend for Chain {
    #[inline]
    fn server(&self, request: Request) -> Result<Option<&str>> {
        for backend in &self.0 {
            if let Some(name) = backend.server(request)? {
                return Ok(Some(name));
            }
        }
        Ok(None)
    }

    #[inline]
    fn run(&self, request: Request, call: &Call) -> Result<Outcome> {
        let (last, earlier) = self.0.split_last().expect("the call has a server");
        for backend in earlier {
            if backend.server(request)?.is_some() {
                return backend.run(request, call);
            }
        }
        last.run(request, call)
    }

    fn describe(&self) -> String {
        self.0.iter().map(|backend| backend.describe()).collect::<Vec<_>>().join(", ")
    }
}

/// A device and its back ends. On a CPU a call returns when it is done. On a GPU it is put on the queue's stream,
/// and waits only if it returns a number or must look at an `info` or at pivots.
#[derive(Clone)]
pub struct Queue<B = Chain> {
    pub(crate) site: Site,
    backend: B,
}

impl Queue<Native> {
    /// The native back end on all the cores.
    pub fn cpu() -> Result<Self> {
        Self::with(Device::Cpu, Native)
    }
}

impl Queue {
    /// A queue whose first choice is `backend`: `native`; `system` or `system:LIBRARY[,LIBRARY]` on a CPU; or
    /// `vendor` on a GPU. What that lacks falls to the native back end, and on a GPU then to the vendor's.
    pub fn open(device: Device, backend: &str) -> Result<Self> {
        let site = Site::open(device)?;
        let native: Arc<dyn Backend> = Arc::new(Native);
        let chain = match backend.split_once(':').unwrap_or((backend, "")) {
            #[cfg(feature = "vendor")]
            ("native", "") if site.card().is_some() => vec![native, Arc::new(crate::Vendor)],
            ("native", "") => vec![native],
            #[cfg(feature = "system")]
            ("system", "") if site.is_cpu() => vec![Arc::new(crate::System::find()?), native],
            #[cfg(feature = "system")]
            ("system", paths) if site.is_cpu() => {
                vec![Arc::new(crate::System::open(paths.split(','))?), native]
            }
            #[cfg(feature = "vendor")]
            ("vendor", "") if site.card().is_some() => vec![Arc::new(crate::Vendor), native],
            _ => {
                let choices = if site.is_cpu() {
                    "native, system and system:LIBRARY"
                } else {
                    "native and vendor"
                };
                return Err(Error::Unknown(format!(
                    "there is no back end `{backend}` here: this device has {choices}"
                )));
            }
        };
        Ok(Self { site, backend: Chain(chain) })
    }
}

impl<B: Backend> Queue<B> {
    /// A queue whose back end is fixed by its type. A routine that it lacks is an error.
    pub fn with(device: Device, backend: B) -> Result<Self> {
        Ok(Self { site: Site::open(device)?, backend })
    }

    /// The same on up to `threads` threads. That is for the native back end of a CPU, and changes no result.
    pub fn on_threads(self, threads: usize) -> Self {
        Self {
            site: if self.site.is_cpu() { Site::Cpu(Cpu::new(threads)) } else { self.site },
            ..self
        }
    }

    /// The same on another stream of its GPU.
    #[cfg(feature = "cuda")]
    pub fn on_stream(self, stream: crate::Stream) -> Self {
        Self {
            site: if let Site::Gpu(gpu) = self.site {
                Site::Gpu(gpu.on(stream))
            } else {
                self.site
            },
            ..self
        }
    }

    /// The number of the card that operands must be on, unless they must be on the host.
    pub fn card(&self) -> Option<usize> {
        self.site.card().map(|card| card.number)
    }

    /// Waits for all the work that has been put on the queue.
    pub fn wait(&self) -> Result<()> {
        match self.site {
            Site::Cpu(_) => Ok(()),
            #[cfg(feature = "cuda")]
            Site::Gpu(gpu) => gpu.wait(),
        }
    }

    /// The name of the back end that serves `routine` for matrices of `element` with `order` rows.
    pub fn backend_of(&self, routine: Routine, element: Element, order: usize) -> Result<&str> {
        self.server(self.request(routine, element, order))
    }

    pub(crate) fn request(&self, routine: Routine, element: Element, order: usize) -> Request<'_> {
        Request {
            site: &self.site,
            routine,
            element,
            order,
            call: None,
            #[cfg(feature = "rng")]
            draw: None,
        }
    }

    #[inline(always)]
    fn server(&self, request: Request) -> Result<&str> {
        self.backend.server(request)?.ok_or_else(|| Error::Unsupported {
            routine: format!(
                "{} of {} and order {}",
                request.routine.name(request.element),
                request.element,
                request.order
            ),
            backends: self.backend.describe(),
        })
    }

    /// Checks a call and does it.
    #[inline]
    pub fn run(&self, mut call: Call) -> Result<Outcome> {
        self.run_lent(&mut call)
    }

    /// The same with no copy of the call, which is large. The check may change its routine to another of the family.
    pub fn run_lent(&self, call: &mut Call) -> Result<Outcome> {
        call.check(self.card())?;
        if call.routine.family() == Family::Random {
            return call.refuse("out", "is filled by `generate_into`, which takes a generator");
        }
        let first = &call.operands()[0].view;
        self.dispatch(
            self.request(call.routine, first.element, first.rows.max(first.columns)),
            call,
        )
    }

    #[inline(always)]
    pub(crate) fn dispatch(&self, request: Request, call: &mut Call) -> Result<Outcome> {
        self.server(Request { call: Some(call), ..request })?;
        if call.count == 0 {
            return Ok(Outcome::default());
        }
        catch(|| {
            self.check_pivots(call)?;
            match call.infos {
                None if call.routine.can_fail() => on_engine!(self.site, |engine| {
                    let infos = engine.temporary(Element::I32, [call.count, 1]);
                    return self.run_or_fail(request, call, *infos);
                }),
                Some(infos) if !call.routine.can_fail() => {
                    on_engine!(self.site, |engine| engine.clear(infos.operand.view));
                }
                _ => {}
            }
            self.backend.run(Request { call: Some(call), ..request }, call)
        })?
    }

    fn run_or_fail(&self, request: Request, call: &mut Call, infos: View) -> Result<Outcome> {
        call.infos = Some(Argument::new(infos.into(), None, self.card()));
        let outcome = self.backend.run(Request { call: Some(call), ..request }, call);
        call.infos = None;
        let outcome = outcome?;
        match self.site.integers(infos).into_iter().enumerate().find(|&(_, info)| info != 0) {
            Some((matrix, info)) => Err(call.failure(matrix, info as usize)),
            None => Ok(outcome),
        }
    }

    /// Pivots become addresses, so they are the one kind of contents that is checked.
    fn check_pivots(&self, call: &Call) -> Result<()> {
        if matches!(call.routine, Routine::Getrs | Routine::Getri) {
            let pivots = call.views()[1];
            for matrix in 0..call.count {
                let rows = self.site.integers(pivots.nth(matrix));
                if let Some(row) =
                    rows.iter().find(|&&row| !(1..=pivots.rows).contains(&(row as usize)))
                {
                    return call.refuse(
                        "pivots",
                        format!("holds {row}, but rows count from 1 to {}", pivots.rows),
                    );
                }
            }
        }
        Ok(())
    }
}

impl<B: Backend + Clone> Queue<B> {
    /// A grouped batch: calls `routine` on each of `problems`, which may differ in size, options and memory, and
    /// returns the results in order. On a CPU the problems are shared among the threads.
    pub fn group<P: Send, R: Send>(
        &self,
        problems: impl IntoIterator<Item = P>,
        routine: impl Fn(&Self, P) -> R + Sync,
    ) -> Vec<R> {
        let slots: Vec<_> = problems
            .into_iter()
            .map(|problem| std::sync::Mutex::new((Some(problem), None)))
            .collect();
        let cpu = if let (Site::Cpu(cpu), true) = (self.site, slots.len() > 1) {
            cpu
        } else {
            Cpu::SERIAL
        };
        let queue = if slots.len() > 1 { self.clone().on_threads(1) } else { self.clone() };
        cpu.each(slots.len(), &|index| {
            let mut slot = slots[index].lock().expect("each slot is taken once");
            slot.1 = slot.0.take().map(|problem| routine(&queue, problem));
        });
        slots.into_iter().filter_map(|slot| slot.into_inner().ok()?.1).collect()
    }
}
