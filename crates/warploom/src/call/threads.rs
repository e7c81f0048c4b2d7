//! The arguments of thread-level kernels: arrays that know their shape, vectors, and the shape of the launch.

use warploom_front::{Annotation, Argument, Item, ThreadArgument};

use super::{Call, Rule};
use crate::{CompiledKernel, Error, Tensor};

const MOST_THREADS: u64 = 1024;
const MOST_LAYERS: u64 = 64;

/// What a parameter's annotation asks of an array. `None` takes what it is given.
#[derive(Clone, Copy, Debug, Default)]
pub struct ArrayType {
    pub item: Option<Item>,
    pub rank: Option<usize>,
}

impl<'a> Call<'a> {
    /// `shape` and `strides` count numbers, so they end with the axes of a vector or a matrix.
    pub fn array(
        &mut self,
        rule: &'a Rule,
        expected: ArrayType,
        tensor: Tensor<'a>,
        shape: &[i64],
        strides: &[i64],
    ) -> Result<(), Error> {
        let refuse = |problem: String| Err(Error::argument(&rule.name, problem));
        let (item, found) = (expected.item.unwrap_or(tensor.dtype.into()), Item::from(tensor.dtype));
        let inner: Vec<i64> = item.shape().into_iter().map(i64::from).collect();
        if item.dtype != tensor.dtype {
            return refuse(format!("expected an array of {item}, and its dtype is {found}"));
        }
        let Some(outer) = shape.strip_suffix(&inner[..]) else {
            return refuse(format!("the shape of an array of {item} ends in {inner:?}, and this one is {shape:?}"));
        };
        let rank = outer.len();
        if !expected.rank.map_or((1..=4).contains(&rank), |wanted| wanted == rank) {
            let wanted = expected.rank.map_or("1 to 4".into(), |rank| rank.to_string());
            return refuse(format!("expected an array of {item} of rank {wanted}, and its shape is {shape:?}"));
        }
        if outer.iter().any(|&extent| i32::try_from(extent).is_err()) {
            return refuse(format!("an axis has at most 2^31 - 1 items, and its shape is {shape:?}"));
        }
        let packed = (rank..shape.len()).all(|axis| strides[axis] == shape[axis + 1..].iter().product::<i64>());
        if !packed && !shape.contains(&0) {
            return refuse(format!("the numbers of each {item} must be adjacent, and its strides are {strides:?}"));
        }
        let (bytes, widest) = (item.dtype.bytes(), item.widest());
        if !tensor.address.is_multiple_of(bytes.into()) {
            return refuse(format!("its address is not a multiple of {bytes}, the size of {found}"));
        }

        // An axis of one item is never stepped along, and frameworks give it any stride.
        let stepped = || outer.iter().zip(strides).filter(|(extent, _)| **extent > 1);
        let reach: i128 = stepped().map(|(&extent, &stride)| i128::from(extent) * i128::from(stride).abs()).sum();
        let argument = ThreadArgument::Array {
            item,
            rank: rank as u8,
            dense: outer[rank - 1] <= 1 || strides[rank - 1] == i64::from(item.count()),
            wide: reach > i32::MAX.into(),
            aligned: tensor.address.is_multiple_of(widest.into())
                && stepped().all(|(_, stride)| stride % i64::from(widest / bytes) == 0),
        };
        self.borrow(rule, tensor)?;
        self.arguments.push(Argument::Thread(argument));
        self.values.push(tensor.address);
        self.values.extend(outer.iter().chain(&strides[..rank]).map(|&number| number as u64));
        Ok(())
    }

    /// A vector, or a matrix by rows.
    pub fn vector(&mut self, rule: &Rule, item: Item, numbers: &[f64]) -> Result<(), Error> {
        if numbers.len() != item.count() as usize {
            let problem = format_args!("a {item} has {} numbers, not {}", item.count(), numbers.len());
            return Err(Error::argument(&rule.name, problem));
        }
        let (each, start) = (Rule { annotation: Annotation::Scalar(item.dtype), ..rule.clone() }, self.arguments.len());
        for &number in numbers {
            match item.dtype.is_int() && number.fract() == 0.0 {
                true => self.int(&each, number as i128)?,
                false => self.float(&each, number)?,
            }
        }
        self.arguments.truncate(start);
        self.arguments.push(Argument::Thread(ThreadArgument::Vector(item)));
        Ok(())
    }

    /// Ends the arguments of a launch with one thread for each index of `extents`, and gives how many that is.
    pub fn domain(&mut self, extents: &[u64]) -> Result<u64, Error> {
        let threads = extents.iter().fold(1u64, |threads, &extent| threads.saturating_mul(extent));
        if !(1..=4).contains(&extents.len()) || threads > i32::MAX as u64 {
            let rule = "`dim` has 1 to 4 sizes, and fewer than 2^31 threads in all";
            return Err(Error::Invalid(format!("{rule}, and this one is {extents:?}")));
        }
        self.arguments.push(Argument::Thread(ThreadArgument::Domain(extents.len() as u8)));
        self.values.extend_from_slice(extents);
        Ok(threads)
    }

    /// The shape of a block: the one that the launch asks for, if the kernel lets it choose.
    #[inline]
    pub(crate) fn block_for(&self, kernel: &CompiledKernel) -> Result<[u32; 3], Error> {
        let (name, threads, facts) = (&kernel.name, kernel.code.threads, &kernel.code.thread_code);
        let block = match (self.block, facts.open) {
            (None, false) => return Ok([threads, 1, 1]),
            (Some(block), false) if block == [threads.into(), 1, 1] => return Ok([threads, 1, 1]),
            (Some(block), true) => block,
            (Some(block), false) => {
                let problem = format!("the roles of `{name}` make a block of {threads} threads, not {block:?}");
                return Err(Error::Invalid(format!("{problem}: launch it as `{name}[grid, None]`")));
            }
            (None, true) => {
                return Err(Error::Invalid(format!("`{name}` has no roles, so its launch must give a block")));
            }
        };
        let size = block.iter().fold(1u64, |size, &extent| size.saturating_mul(extent));
        if !(1..=MOST_THREADS).contains(&size) || block[2] > MOST_LAYERS {
            let rule = format!("a block has 1 to {MOST_THREADS} threads, at most {MOST_LAYERS} of them along z");
            return Err(Error::Invalid(format!("{rule}, and this one is {block:?}")));
        }
        match &facts.split {
            Some(split) if block[0] > split.thread.into() => {
                Err(Error::mistake(&split.diagnostic(), &kernel.sources, false))
            }
            _ => Ok(block.map(|extent| extent as u32)),
        }
    }
}
