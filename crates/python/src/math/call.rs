//! All the operands of a call: whether they overlap, and the making of one that was left out.

use std::ffi::c_int;
use std::ptr::null_mut;

use numpy::{PY_ARRAY_API, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::PyTypeInfo;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyTuple;
use seamweld::cuda::Stream;
use seamweld_math::raw::{Argument, Call};
use seamweld_math::{Element, Routine};

use super::operand::{Loans, Role, TYPE_NAMES, array_of};
use crate::error::invalid;

/// What is known of a call's operands so far.
pub struct Operands<'py> {
    pub loans: Loans<'py>,
    /// The one that was left out.
    made: Option<Bound<'py, PyAny>>,
    routine: Routine,
    /// Each one's first and last address, and whether it is written.
    spans: [(isize, isize, bool); 6],
    /// The most elements that one has.
    pub largest: usize,
    /// The first that must be a matrix, but has fewer axes.
    flat: Option<usize>,
}

impl<'py> Operands<'py> {
    #[inline(always)]
    pub fn new(routine: Routine, stream: Option<Stream>) -> Self {
        Self {
            loans: Loans::on(stream),
            made: None,
            routine,
            spans: Default::default(),
            largest: 0,
            flat: None,
        }
    }

    pub fn name(&self, slot: usize) -> &'static str {
        self.routine.operands().nth(slot).expect("the routine has it").0
    }

    /// Gives `call` its arguments, of which one may be left out: the last, or the pivots of `gesv`. Returns the last.
    #[inline(always)]
    pub fn describe(
        &mut self,
        call: &mut Call,
        given: &Bound<'py, PyTuple>,
        infos: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (routine, count) = (self.routine, given.len());
        let missing = if routine == Routine::Gesv && count < 3 { 1 } else { count };
        for (slot, (name, is_written)) in routine.operands().enumerate() {
            let (is_vector, is_mirrored) =
                (routine.takes_vector(slot), routine.takes_mirrored(slot));
            let (earlier, rest) = call.arguments_mut().split_at_mut(slot);
            let value = if slot == missing {
                let made =
                    self.make_next(earlier, &array_of(given.get_borrowed_item(0)?)?, is_vector)?;
                self.made.insert(made).as_borrowed()
            } else {
                given.get_borrowed_item(slot - usize::from(slot > missing))?
            };
            let role = Role { name, is_written, is_vector, is_mirrored };
            let has_axes = self.loans.describe(&value, &role, &mut rest[0])?;
            self.add(earlier, &rest[0], &role, has_axes)?;
        }
        if let Some(infos) = infos {
            let (mut argument, role) = (Argument::BLANK, Role::written("infos", false));
            self.loans.describe(infos, &role, &mut argument)?;
            self.add(call.arguments_mut(), &argument, &role, true)?;
            call.infos = Some(argument);
        }
        match self.made.take_if(|_| missing == count) {
            Some(made) => Ok(made),
            None => array_of(given.get_borrowed_item(count - 1)?),
        }
    }

    /// Refuses an argument that overlaps an earlier one, if either is written.
    #[inline(always)]
    fn add(
        &mut self,
        earlier: &[Argument],
        argument: &Argument,
        role: &Role,
        has_axes: bool,
    ) -> PyResult<()> {
        let span = argument.span();
        for (slot, (other, &(start, end, is_written))) in
            earlier.iter().zip(&self.spans).enumerate()
        {
            if (role.is_written || is_written)
                && span.start < end
                && start < span.end
                && self.routine != Routine::Imatcopy
                && argument.may_overlap(other)
            {
                let other = self.name(slot);
                return Err(
                    role.refuse(format!("may overlap `{other}`, and one is written; pass a copy"))
                );
            }
        }
        self.spans[earlier.len()] = (span.start, span.end, role.is_written);
        self.largest = self.largest.max(argument.size());
        self.flat = self.flat.or((!has_axes).then_some(earlier.len()));
        Ok(())
    }

    /// An array for the routine's next operand, of the same library and device as `first`.
    fn make_next(
        &self,
        earlier: &[Argument],
        first: &Bound<'py, PyAny>,
        is_vector: bool,
    ) -> PyResult<Bound<'py, PyAny>> {
        if let Some(name) = self.flat.map(|slot| self.name(slot)) {
            return Err(invalid(format!(
                "`{name}` must be a NumPy array or a DLPack tensor of at least 2 axes"
            )));
        }
        let (element, [rows, columns], count) = Call::next_operand(self.routine, earlier);
        let shape = [count.unwrap_or(1), rows, columns];
        let axes = usize::from(count.is_none())..3 - usize::from(is_vector);
        new_like(first, &shape[axes], (element != earlier[0].element()).then_some(element))
    }
}

/// An array of the library and the device of `like`, with unspecified elements of its type, or else of
/// `other`: a real field or `i32`.
pub fn new_like<'py>(
    like: &Bound<'py, PyAny>,
    shape: &[usize],
    other: Option<Element>,
) -> PyResult<Bound<'py, PyAny>> {
    static NEW: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let py = like.py();
    let Ok(array) = like.cast::<PyUntypedArray>() else {
        let name = TYPE_NAMES.iter().find(|own| Some(own.1) == other).map(|own| own.0);
        let new = NEW.import(py, "seamweld.math._types", "new")?;
        return new.call1((like, PyTuple::new(py, shape)?, name));
    };
    let dtype = match other {
        None => array.dtype(),
        Some(Element::F32) => numpy::dtype::<f32>(py),
        Some(Element::F64) => numpy::dtype::<f64>(py),
        Some(_) => numpy::dtype::<i32>(py),
    };
    // SAFETY: NumPy only reads the shape, takes over our reference to the type, and returns a new array or null.
    unsafe {
        let (axes, lengths) = (shape.len() as c_int, shape.as_ptr().cast_mut().cast());
        let (kind, dtype) = (PyUntypedArray::type_object_raw(py), dtype.into_dtype_ptr());
        let (steps, data, base) = (null_mut(), null_mut(), null_mut());
        let array =
            PY_ARRAY_API.PyArray_NewFromDescr(py, kind, dtype, axes, lengths, steps, data, 0, base);
        Bound::from_owned_ptr_or_err(py, array)
    }
}
