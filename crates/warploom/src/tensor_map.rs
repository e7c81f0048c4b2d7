//! Works out a launch's tensor maps. The hardware's rules are checked here, so both devices refuse the same things.

use warploom_compiler::{HostExpr, TensorMapPlan};
use warploom_cuda::{TensorElement, TensorMap};

use crate::call::Call;
use crate::{DType, Error, Padding};

/// Fills in a plan from the launch's arguments.
pub(crate) fn describe(plan: &TensorMapPlan, call: &Call<'_>) -> Result<TensorMap, Error> {
    let refuse = |problem: &str| Error::Invalid(format!("descriptor `{}`: {problem}", plan.name));
    let evaluate =
        |expr: &HostExpr| expr.evaluate(&call.values).ok_or_else(|| refuse("its description divides by zero"));
    let rank = plan.shape.len();
    if !(1..=5).contains(&rank) || plan.strides.len() != rank - 1 || plan.box_shape.len() != rank {
        return Err(Error::Internal(format!("the ranks differ in {plan:?}")));
    }
    let mut map = TensorMap {
        element: element(plan.dtype),
        address: evaluate(&plan.base)?,
        rank,
        extents: [1; 5],
        strides: [16; 4],
        box_extents: [1; 5],
        swizzle_bytes: plan.swizzle_bytes,
        fill_nan: plan.padding == Padding::Nan,
    };
    for (axis, (extent, &box_extent)) in plan.shape.iter().zip(&plan.box_shape).rev().enumerate() {
        map.extents[axis] = evaluate(extent)?;
        map.box_extents[axis] = box_extent;
    }
    // Coordinates are signed, and a negative extent arrives zero-extended.
    if map.extents.iter().any(|&extent| extent > i32::MAX as u64) {
        return Err(refuse("its extents must be from 0 to 2^31 - 1"));
    }
    if map.extents.contains(&0) {
        // The kernel keeps its accesses outside this stand-in. An empty tensor's own address may be null.
        let mut addresses = call.tensors.iter().map(|passed| passed.tensor.address & !15);
        return Ok(TensorMap {
            address: addresses.find(|&address| address != 0).unwrap_or(256),
            extents: [1; 5],
            ..map
        });
    }
    let mut strides = [0; 4];
    for (stride, expr) in strides.iter_mut().zip(plan.strides.iter().rev()) {
        *stride = evaluate(expr)? as i64;
    }
    let strides = &strides[..rank - 1];
    check_layout(plan.dtype, map.address, strides.iter().rev().copied()).map_err(|problem| refuse(&problem))?;
    for (bytes, &stride) in map.strides.iter_mut().zip(strides) {
        *bytes = stride as u64 * u64::from(plan.dtype.bytes());
    }
    Ok(map)
}

/// Checks a tensor's address and the strides, in elements, of all its axes but the last.
pub(crate) fn check_layout(dtype: DType, address: u64, strides: impl Iterator<Item = i64>) -> Result<(), String> {
    if !address.is_multiple_of(16) {
        return Err(format!("its base must be aligned to 16 bytes, and is {} bytes past that", address % 16));
    }
    for (axis, stride) in strides.enumerate() {
        let bytes = stride.saturating_mul(dtype.bytes().into());
        if !(0..1 << 40).contains(&bytes) {
            return Err(format!("the stride of axis {axis} is {bytes} bytes, and must be from 0 to 2^40 - 1"));
        }
        if bytes % 16 != 0 {
            return Err(format!("the stride of axis {axis} is {bytes} bytes, and must be a multiple of 16"));
        }
    }
    Ok(())
}

pub(crate) fn element(dtype: DType) -> TensorElement {
    match dtype {
        DType::Bool | DType::I8 | DType::U8 | DType::F8E4M3 | DType::F8E5M2 => TensorElement::U8,
        DType::I16 | DType::U16 => TensorElement::U16,
        DType::I32 => TensorElement::I32,
        DType::U32 => TensorElement::U32,
        DType::I64 => TensorElement::I64,
        DType::U64 => TensorElement::U64,
        DType::F16 => TensorElement::F16,
        DType::BF16 => TensorElement::BF16,
        DType::F32 => TensorElement::F32,
        DType::F64 => TensorElement::F64,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn describe_with(base: u64, shape: [u64; 3], strides: [u64; 2]) -> Result<TensorMap, Error> {
        let plan = TensorMapPlan {
            name: "d".into(),
            dtype: DType::BF16,
            base: HostExpr::Const(base),
            shape: shape.map(HostExpr::Const).into(),
            strides: strides.map(HostExpr::Const).into(),
            box_shape: vec![1, 8, 64],
            swizzle_bytes: 128,
            padding: Padding::Zero,
        };
        describe(&plan, &Call::default())
    }

    #[test]
    fn axes_are_reversed_and_strides_become_bytes() {
        let map = describe_with(1024, [2, 30, 70], [4000, 72]).unwrap();
        assert_eq!((&map.extents[..3], &map.strides[..2]), (&[70, 30, 2][..], &[144, 8000][..]));
        assert_eq!(map.box_extents[..3], [64, 8, 1]);
    }

    #[test]
    fn an_empty_tensor_becomes_one_element() {
        let map = describe_with(0, [2, 0, 70], [1, 1]).unwrap();
        assert_eq!((map.extents, map.strides), ([1; 5], [16; 4]));
        assert_ne!(map.address, 0);
    }

    #[test]
    fn a_bad_stride_is_named_by_the_users_axis() {
        let message = describe_with(1024, [2, 30, 70], [4000, 70]).unwrap_err().to_string();
        assert_eq!(message, "descriptor `d`: the stride of axis 1 is 140 bytes, and must be a multiple of 16");
    }
}
