//! Memory that operands borrow.

use super::{Reading, Writing};
use crate::{Backend, Queue, Result, Stored};

/// Elements in the memory of a queue's device.
pub struct Buffer<T> {
    contents: Contents<T>,
    length: usize,
}

enum Contents<T> {
    Host(Vec<T>),
    #[cfg(feature = "cuda")]
    Card(seamweld_device::cuda::Memory),
}

/// Where borrowed elements are.
#[derive(Clone, Copy)]
pub struct Extent {
    pub(super) start: *mut u8,
    pub(super) length: usize,
    pub(super) card: Option<usize>,
}

/// A borrowed slice, array, `Vec` or [`Buffer`] of `T`.
pub trait Source<'a, T, Access> {
    #[doc(hidden)]
    fn extent(self) -> Extent;
}

macro_rules! on_the_host {
    ($([$($generics:tt)*] $type:ty;)*) => {$(
        impl<'a, T, $($generics)*> Source<'a, T, Reading> for &'a $type {
            fn extent(self) -> Extent {
                Extent { start: self.as_ptr().cast_mut().cast(), length: self.len(), card: None }
            }
        }

        impl<'a, T, $($generics)*> Source<'a, T, Writing> for &'a mut $type {
            fn extent(self) -> Extent {
                Extent { start: self.as_mut_ptr().cast(), length: self.len(), card: None }
            }
        }
    )*};
}
on_the_host!([] [T]; [] Vec<T>; [const N: usize] [T; N];);

impl<'a, T> Source<'a, T, Reading> for &'a Buffer<T> {
    fn extent(self) -> Extent {
        match &self.contents {
            Contents::Host(elements) => elements.extent(),
            #[cfg(feature = "cuda")]
            Contents::Card(memory) => {
                let start = std::ptr::without_provenance_mut(memory.address() as usize);
                Extent { start, length: self.length, card: Some(memory.card().number) }
            }
        }
    }
}

impl<'a, T> Source<'a, T, Writing> for &'a mut Buffer<T> {
    fn extent(self) -> Extent {
        match &mut self.contents {
            Contents::Host(elements) => Source::<T, Writing>::extent(elements),
            #[cfg(feature = "cuda")]
            Contents::Card(_) => Source::<T, Reading>::extent(&*self),
        }
    }
}

impl<T> Buffer<T> {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.length
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.length == 0
    }
}

impl<B: Backend> Queue<B> {
    /// A copy of `elements` on the queue's device.
    pub fn upload<T: Stored>(&self, elements: &[T]) -> Result<Buffer<T>> {
        let contents = match self.site {
            #[cfg(feature = "cuda")]
            crate::site::Site::Gpu(gpu) if gpu.card().is_some() => {
                Contents::Card(gpu.upload(elements)?)
            }
            _ => Contents::Host(elements.to_vec()),
        };
        Ok(Buffer { contents, length: elements.len() })
    }

    /// The elements of `buffer`, once the queue's work is done.
    pub fn download<T: Stored>(&self, buffer: &Buffer<T>) -> Result<Vec<T>> {
        self.wait()?;
        match &buffer.contents {
            Contents::Host(elements) => Ok(elements.clone()),
            #[cfg(feature = "cuda")]
            // SAFETY: the memory holds that many elements.
            Contents::Card(memory) => unsafe {
                crate::gpu::download(
                    memory.card(),
                    memory.address(),
                    buffer.length,
                    crate::Stream::DEFAULT,
                )
            },
        }
    }
}
