//! Checks the arguments of a launch, and chooses the variant of the kernel that suits them.

use seamweld_graph::Literal;
use seamweld_triton::{Class, MULTIPLE, Proof, Variant, slot};

use super::GridKernel;
use crate::{Error, Result};

/// Buffers of more bytes than this do not stay in a CPU's caches, if a launch moves many elements of them.
const CACHED_BYTES: u64 = 32 << 20;
const MANY_ELEMENTS: usize = 1 << 20;

/// A launch's arguments, checked.
pub(super) struct Bound {
    pub variant: Variant,
    pub instances: usize,
    pub arguments: Vec<i64>,
    pub addresses: Vec<u64>,
}

impl GridKernel {
    pub(super) fn bind(&self, grid: [usize; 3], words: &[[u64; 2]]) -> Result<Bound> {
        self.check_count(words.len())?;
        let instances = grid
            .iter()
            .try_fold(1_usize, |count, length| count.checked_mul(*length))
            .filter(|count| *count <= i32::MAX as usize)
            .ok_or_else(|| Error::invalid(format!("a grid has at most {} instances", i32::MAX)))?;
        let mut arguments = vec![0; slot::parameter(words.len())];
        let mut addresses = Vec::with_capacity(words.len() + 1);
        let mut classes = Vec::with_capacity(words.len());
        (0..3).for_each(|axis| arguments[slot::GRID + axis] = grid[axis] as i64);
        let is_gpu = self.hardware.accelerator.is_some();
        for (index, &[address, word]) in words.iter().enumerate() {
            let misalignment = self.misalignment(index, address)?;
            classes.push(self.class(index, word as i64, misalignment));
            arguments[slot::parameter(index)] = word as i64;
            arguments[slot::misalignment(index)] =
                if is_gpu { misalignment } else { address % 64 } as i64;
            addresses.push(address - misalignment);
        }
        let buffers = (0..words.len()).filter(|index| self.is_buffer(*index));
        let variant = Variant {
            classes,
            axes: 1 + grid.iter().rposition(|length| *length > 1).unwrap_or(0),
            is_aliased: self.is_aliased(words),
            proof: Proof::Nothing,
            has_pieces: false,
            is_large: !is_gpu
                && buffers.map(|index| words[index][1]).sum::<u64>() > CACHED_BYTES
                && instances * self.work > MANY_ELEMENTS,
        };
        Ok(Bound { variant, instances, arguments, addresses })
    }

    /// The word that passes `number` for a parameter, unless its type cannot hold that.
    pub fn word(&self, index: usize, number: Literal) -> Result<u64> {
        let parameter = &self.program.parameters[index];
        if parameter.dtype.is_float() {
            return Ok(Literal::from_f64(parameter.dtype, number.to_f64()).bits);
        }
        let own = Literal::from_i64(parameter.dtype, number.to_i64());
        // A signless integer may be given as an unsigned one.
        let fits = own.to_i64() == number.to_i64() || own.bits == number.to_i64() as u64;
        if !fits || number.to_f64().fract() != 0.0 {
            return Err(Error::invalid(format!(
                "argument '{}' is {}, which cannot hold {number}",
                parameter.name, parameter.dtype
            )));
        }
        Ok(own.to_i64() as u64)
    }

    /// Refuses a launch with this many arguments, unless that is right.
    pub fn check_count(&self, count: usize) -> Result<()> {
        let (name, wanted) = (&self.program.name, self.program.parameters.len());
        if count == wanted {
            Ok(())
        } else {
            Err(Error::invalid(format!("'{name}' takes {wanted} arguments, not {count}")))
        }
    }

    fn is_buffer(&self, index: usize) -> bool {
        self.program.parameters[index].shape.is_some()
    }

    /// How far a buffer on a card starts past a multiple of [`MULTIPLE`].
    fn misalignment(&self, index: usize, address: u64) -> Result<u64> {
        let is_on_card = self.is_buffer(index) && self.card().is_some();
        let misalignment = if is_on_card { address % MULTIPLE as u64 } else { 0 };
        let (name, alignment) = (&self.program.parameters[index].name, self.alignments[index]);
        if !misalignment.is_multiple_of(alignment as u64) {
            return Err(Error::invalid(format!(
                "argument '{name}' is not aligned to {alignment} bytes"
            )));
        }
        Ok(misalignment)
    }

    fn class(&self, index: usize, number: i64, misalignment: u64) -> Class {
        let is_buffer = self.is_buffer(index);
        match number {
            _ if is_buffer && misalignment == 0 => Class::Multiple(MULTIPLE),
            _ if is_buffer || !self.program.parameters[index].dtype.is_integer() => Class::Any,
            1 => Class::One,
            _ if number % 4 == 0 && self.hardware.accelerator.is_some() => {
                Class::Multiple(1 << (number | MULTIPLE).trailing_zeros())
            }
            _ => Class::Any,
        }
    }

    /// Whether a buffer that is written overlaps another.
    fn is_aliased(&self, words: &[[u64; 2]]) -> bool {
        let overlap = |first: usize, second: usize| {
            let ([start, bytes], [other, other_bytes]) = (words[first], words[second]);
            start.max(other) < (start + bytes).min(other + other_bytes)
        };
        (0..words.len()).filter(|index| self.written[*index]).any(|index| {
            (0..words.len())
                .any(|other| other != index && self.is_buffer(other) && overlap(index, other))
        })
    }
}
