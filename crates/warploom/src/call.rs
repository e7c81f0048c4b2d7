//! Specialization: splits each argument into what the kernel is compiled for and what the launch passes.
//!
//! The rules are Triton's, with one more class of integer. Triton knows only whether 16 divides one, so rows of 4104
//! two-byte elements lose their 16-byte accesses; we also know whether 8 does.

mod moved;
mod threads;

use smallvec::SmallVec;
use warploom_front::{Annotation, Argument, Constant, Parameter};
use warploom_ir::Elem;

pub use self::threads::ArrayType;
use crate::{DType, Device, Error, Padding, Tensor};

/// How one parameter treats its arguments.
#[derive(Clone, Debug)]
pub struct Rule {
    pub name: String,
    pub annotation: Annotation,
    /// Whether the integer 1 becomes a constant.
    pub fold_one: bool,
    /// Whether divisible integers and aligned addresses get variants of their own.
    pub align: bool,
}

impl Rule {
    pub fn new(parameter: &Parameter) -> Self {
        Self { name: parameter.name.clone(), annotation: parameter.annotation, fold_one: true, align: true }
    }

    pub fn is_constexpr(&self) -> bool {
        self.annotation == Annotation::Constexpr
    }
}

/// The arguments of one launch, pushed in the order of the parameters. Usual sizes allocate nothing.
#[derive(Default)]
pub struct Call<'a> {
    /// The shape of a block that the launch of a thread-level kernel asks for.
    pub block: Option<[u64; 3]>,
    pub(crate) arguments: SmallVec<[Argument; 32]>,
    /// The bits of each parameter of the IR function, zero-extended.
    pub(crate) values: SmallVec<[u64; 64]>,
    pub(crate) tensors: SmallVec<[Passed<'a>; 16]>,
    /// The device of the tensors so far, and the first argument that has memory there.
    device: Option<(Device, &'a str)>,
}

pub(crate) struct Passed<'a> {
    pub name: &'a str,
    /// Its index in [`Call::values`].
    pub param: usize,
    pub tensor: Tensor<'a>,
}

impl<'a> Call<'a> {
    /// Where the tensors are, if there are any.
    pub fn device(&self) -> Option<Device> {
        let first = || self.tensors.iter().map(|passed| passed.tensor.device).max_by_key(|&d| d != Device::Simulator);
        self.device.map(|(device, _)| device).or_else(first)
    }

    pub fn arguments(&self) -> &[Argument] {
        &self.arguments
    }

    #[inline]
    pub fn constant(&mut self, constant: Constant) {
        self.arguments.push(Argument::Constant(constant));
    }

    pub fn bool(&mut self, rule: &Rule, value: bool) -> Result<(), Error> {
        match rule.annotation {
            Annotation::Constexpr => self.constant(Constant::Bool(value)),
            Annotation::Scalar(_) => return self.int(rule, value.into()),
            _ => self.value(DType::Bool.into(), 1, value.into()),
        }
        Ok(())
    }

    #[inline]
    pub fn int(&mut self, rule: &Rule, value: i128) -> Result<(), Error> {
        let fits = |dtype: DType| match dtype {
            DType::U64 => u64::try_from(value).is_ok(),
            _ => i128::from(dtype.extend(value as u64)) == value,
        };
        let dtype = match rule.annotation {
            Annotation::Scalar(dtype) if dtype.is_float() => return self.float(rule, value as f64),
            Annotation::Scalar(dtype) if fits(dtype) => dtype,
            Annotation::Scalar(dtype) => {
                return Err(Error::argument(&rule.name, format_args!("{value} does not fit its annotation, {dtype}")));
            }
            _ if rule.is_constexpr() || (value == 1 && rule.fold_one) => {
                self.constant(Constant::Int(value));
                return Ok(());
            }
            _ => [DType::I32, DType::I64, DType::U64]
                .into_iter()
                .find(|&dtype| fits(dtype))
                .ok_or_else(|| Error::argument(&rule.name, format_args!("{value} does not fit in 64 bits")))?,
        };
        let divisor = match value.trailing_zeros() {
            _ if !rule.align || dtype == DType::Bool => 1,
            4.. => 16,
            3 => 8,
            _ => 1,
        };
        self.value(dtype.into(), divisor, dtype.truncate(value as u64));
        Ok(())
    }

    #[inline]
    pub fn float(&mut self, rule: &Rule, value: f64) -> Result<(), Error> {
        match rule.annotation {
            Annotation::Constexpr => self.constant(Constant::Float(value)),
            Annotation::Scalar(DType::F64) => self.value(DType::F64.into(), 1, value.to_bits()),
            Annotation::Scalar(DType::F16) => self.value(DType::F16.into(), 1, round_to_16_bits(value, 10)),
            Annotation::Scalar(DType::BF16) => self.value(DType::BF16.into(), 1, round_to_16_bits(value, 7)),
            Annotation::Scalar(dtype) if dtype != DType::F32 => {
                return Err(Error::argument(&rule.name, format_args!("a float cannot be passed as {dtype}")));
            }
            _ => self.value(DType::F32.into(), 1, (value as f32).to_bits().into()),
        }
        Ok(())
    }

    #[inline]
    pub fn tensor(&mut self, rule: &'a Rule, tensor: Tensor<'a>) -> Result<(), Error> {
        let Tensor { dtype, address, .. } = tensor;
        if address & u64::from(dtype.bytes() - 1) != 0 {
            let problem = format_args!("its address is not a multiple of {}, the size of {dtype}", dtype.bytes());
            return Err(Error::argument(&rule.name, problem));
        }
        self.borrow(rule, tensor)?;
        self.value(
            Elem::Ptr(dtype),
            if rule.align && address.is_multiple_of(16) { 16 } else { dtype.bytes() },
            address,
        );
        Ok(())
    }

    /// Stands for a tensor that is not allocated yet, in a call that is only compiled.
    pub fn placeholder(&mut self, rule: &Rule, dtype: DType) {
        self.value(Elem::Ptr(dtype), if rule.align { 16 } else { dtype.bytes() }, 0);
    }

    pub fn descriptor(
        &mut self,
        rule: &'a Rule,
        base: Tensor<'a>,
        shape: &[i64],
        strides: &[i64],
        block: &[u32],
        padding: Padding,
    ) -> Result<(), Error> {
        check_descriptor(&base, shape, strides, block, padding)
            .map_err(|problem| Error::argument(&rule.name, problem))?;
        self.borrow(rule, base)?;
        let ragged = shape.last().is_some_and(|extent| extent * i64::from(base.dtype.bytes()) % 16 != 0);
        self.arguments.push(Argument::Descriptor { dtype: base.dtype, block: block.into(), padding, ragged });
        self.values.push(base.address);
        self.values.extend(shape.iter().chain(strides).map(|&number| number as u64));
        Ok(())
    }

    /// Makes one tuple of the last `count` arguments.
    pub fn tuple(&mut self, count: usize) {
        let items: Vec<Argument> = self.arguments.drain(self.arguments.len() - count..).collect();
        let constant = |item: &Argument| if let Argument::Constant(c) = item { Some(c.clone()) } else { None };
        match items.iter().map(constant).collect::<Option<_>>() {
            Some(constants) => self.constant(Constant::Tuple(constants)),
            None => self.arguments.push(Argument::Tuple(items)),
        }
    }

    /// Names the fields of the last argument, which is a tuple.
    pub fn name_fields(&mut self, fields: Vec<String>) {
        let named = self.arguments.pop().map(|tuple| Argument::Named(fields.into(), tuple.into()));
        self.arguments.extend(named);
    }

    #[inline]
    fn value(&mut self, elem: Elem, divisor: u32, bits: u64) {
        self.arguments.push(Argument::Value { elem, divisor });
        self.values.push(bits);
    }

    /// Notes the memory behind the next value.
    #[inline]
    fn borrow(&mut self, rule: &'a Rule, tensor: Tensor<'a>) -> Result<(), Error> {
        if rule.is_constexpr() {
            return Err(Error::argument(&rule.name, "a constexpr cannot be a tensor"));
        }
        // An empty tensor has no memory, and libraries pass one from the host to mean "none".
        match self.device {
            _ if tensor.address == 0 => {}
            None => self.device = Some((tensor.device, &rule.name)),
            Some((device, _)) if device == tensor.device => {}
            Some((device, first)) => return Err(mixed_devices((&rule.name, tensor.device), (first, device))),
        }
        self.tensors.push(Passed { name: &rule.name, param: self.values.len(), tensor });
        Ok(())
    }
}

#[cold]
fn mixed_devices((name, device): (&str, Device), (first, expected): (&str, Device)) -> Error {
    let place = |device| if device == Device::Simulator { "in host memory".into() } else { format!("on {device}") };
    let (here, there) = (place(device), place(expected));
    Error::argument(name, format_args!("it is {here}, but `{first}` is {there}; a launch runs on one device"))
}

fn check_descriptor(
    base: &Tensor<'_>,
    shape: &[i64],
    strides: &[i64],
    block: &[u32],
    padding: Padding,
) -> Result<(), String> {
    let rank = shape.len();
    if !(1..=5).contains(&rank) {
        return Err(format!("a descriptor has from 1 to 5 axes, not {rank}"));
    }
    if strides.len() != rank || block.len() != rank {
        return Err(format!("the shape {shape:?}, the strides {strides:?} and the block {block:?} differ in rank"));
    }
    if !shape.iter().all(|&extent| (0..=i32::MAX.into()).contains(&extent)) {
        return Err(format!("the extents must be from 0 to 2^31 - 1, and the shape is {shape:?}"));
    }
    let size = block.iter().fold(1, |size: u64, &extent| size.saturating_mul(extent.into()));
    if !(1..=1 << 20).contains(&size) {
        return Err(format!("a block has from 1 to 2^20 elements, and this one is {block:?}"));
    }
    if padding == Padding::Nan && !base.dtype.is_float() {
        return Err(format!("{} cannot be padded with NaN", base.dtype));
    }
    // Frameworks give an empty tensor any strides and any address.
    if shape.contains(&0) {
        return Ok(());
    }
    if strides[rank - 1] != 1 {
        return Err(format!("the last axis must be contiguous, and the strides are {strides:?}"));
    }
    crate::tensor_map::check_layout(base.dtype, base.address, strides[..rank - 1].iter().copied())
}

/// The bits of the nearest 16-bit float with this many bits of fraction, ties to even, in one rounding.
pub(crate) fn round_to_16_bits(value: f64, fraction_bits: i32) -> u64 {
    let sign = u64::from(value.is_sign_negative()) << 15;
    let infinity = 0x8000 - (1 << fraction_bits);
    if !value.is_finite() {
        return sign | infinity | u64::from(value.is_nan()) << (fraction_bits - 1);
    }
    let lowest = 2 - (1 << (14 - fraction_bits));
    let exponent = ((value.abs().to_bits() >> 52) as i32 - 1023).max(lowest);
    // The count of steps includes the leading one, so that rounding up carries into the exponent.
    let steps = (value.abs() / 2f64.powi(exponent - fraction_bits)).round_ties_even() as u64;
    sign | ((((exponent - lowest) as u64) << fraction_bits) + steps).min(infinity)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn specialize(annotation: Annotation, value: i128) -> Result<(Argument, Option<u64>), Error> {
        let mut call = Call::default();
        call.int(&Rule { name: "n".into(), annotation, fold_one: true, align: true }, value)?;
        Ok((call.arguments[0].clone(), call.values.first().copied()))
    }

    fn scalar(dtype: DType, divisor: u32, bits: u64) -> (Argument, Option<u64>) {
        (Argument::Value { elem: dtype.into(), divisor }, Some(bits))
    }

    #[test]
    fn an_integer_takes_the_first_type_that_holds_it_and_a_class_of_divisor() {
        let plain = |value| specialize(Annotation::None, value).unwrap();
        assert_eq!(plain(1), (Argument::Constant(Constant::Int(1)), None));
        assert_eq!(plain(0), scalar(DType::I32, 16, 0));
        assert_eq!(plain(4104), scalar(DType::I32, 8, 4104));
        assert_eq!(plain(-4), scalar(DType::I32, 1, 0xffff_fffc));
        assert_eq!(plain(1 << 31), scalar(DType::I64, 16, 1 << 31));
        assert_eq!(plain(u64::MAX.into()), scalar(DType::U64, 1, u64::MAX));
        assert!(specialize(Annotation::None, 1 << 64).is_err());
    }

    #[test]
    fn an_annotation_fixes_the_type() {
        assert_eq!(specialize(Annotation::Scalar(DType::I64), 1).unwrap(), scalar(DType::I64, 1, 1));
        assert_eq!(specialize(Annotation::Scalar(DType::F32), 1).unwrap(), scalar(DType::F32, 1, 0x3f80_0000));
        assert!(specialize(Annotation::Scalar(DType::U8), -1).is_err());
    }

    #[test]
    fn narrow_floats_round_once() {
        let half = |value| round_to_16_bits(value, 10);
        let tie = 1.0 + 2f64.powi(-11);
        assert_eq!([half(1.0), half(tie), half(tie + 2f64.powi(-40)), half(-0.0)], [0x3c00, 0x3c00, 0x3c01, 0x8000]);
        assert_eq!([half(65519.0), half(65520.0), half(1e300), half(2f64.powi(-24))], [0x7bff, 0x7c00, 0x7c00, 1]);
        assert_eq!([round_to_16_bits(-2.5, 7), round_to_16_bits(f64::NAN, 7)], [0xc020, 0x7fc0]);
    }
}
