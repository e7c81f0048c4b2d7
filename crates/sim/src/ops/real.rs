//! Exact results of arithmetic on `f64`, as far as rounding needs them.

/// A real number, as the nearest `f64` and something with the sign of the remainder.
#[derive(Clone, Copy)]
pub(super) struct Real {
    pub nearest: f64,
    pub remainder: f64,
}

impl From<f64> for Real {
    fn from(nearest: f64) -> Real {
        Real { nearest, remainder: 0.0 }
    }
}

impl Real {
    pub fn sum(a: f64, b: f64) -> Real {
        let nearest = a + b;
        let from_b = nearest - a;
        let remainder = (a - (nearest - from_b)) + (b - from_b);
        Real::checked(nearest, remainder, [a, b, 0.0], || sign_of([(a, 1.0), (b, 1.0), (-nearest, 1.0)]))
    }

    pub fn product(a: f64, b: f64) -> Real {
        let nearest = a * b;
        Real::checked(nearest, a.mul_add(b, -nearest), [a, b, 0.0], || sign_of([(a, b), (-nearest, 1.0)]))
    }

    pub fn quotient(a: f64, b: f64) -> Real {
        let nearest = a / b;
        if b == 0.0 {
            return nearest.into();
        }
        let remainder = (-nearest).mul_add(b, a) * b.signum();
        Real::checked(nearest, remainder, [a, b, 0.0], || sign_of([(a, 1.0), (-nearest, b)]) * b.signum())
    }

    pub fn root(a: f64) -> Real {
        let nearest = a.sqrt();
        Real::checked(nearest, (-nearest).mul_add(nearest, a), [a, 0.0, 0.0], || {
            sign_of([(a, 1.0), (-nearest, nearest)])
        })
    }

    pub fn fused(a: f64, b: f64, c: f64) -> Real {
        let (nearest, product) = (a.mul_add(b, c), Real::product(a, b));
        let sum = Real::sum(product.nearest, c);
        let remainder = (sum.nearest - nearest) + (sum.remainder + product.remainder);
        Real::checked(nearest, remainder, [a, b, c], || sign_of([(a, b), (c, 1.0), (-nearest, 1.0)]))
    }

    /// `quick` is right unless it overflowed or underflowed, which only extreme operands can make it do.
    #[inline(always)]
    fn checked(nearest: f64, quick: f64, operands: [f64; 3], exact: impl FnOnce() -> f64) -> Real {
        let remainder = match operands.iter().all(|&x| x == 0.0 || (1e-100..1e100).contains(&x.abs())) {
            true => quick,
            false if nearest.is_nan() || !operands.iter().all(|x| x.is_finite()) => 0.0,
            false if nearest.is_infinite() => -nearest,
            false => exact(),
        };
        Real { nearest, remainder }
    }

    /// When rounding down, terms that cancel give -0. Negating the terms and then their sum has that effect alone.
    pub fn negated(self) -> Real {
        Real { nearest: -self.nearest, remainder: -self.remainder }
    }

    /// The neighbours below and above, which are equal if the number is an `f64`.
    pub fn bracket(self) -> (f64, f64) {
        let Real { nearest, remainder } = self;
        (
            if remainder < 0.0 { nearest.next_down() } else { nearest },
            if remainder > 0.0 { nearest.next_up() } else { nearest },
        )
    }
}

/// The sign of a sum of products of finite numbers: -1, 0 or 1.
#[cold]
fn sign_of<const N: usize>(products: [(f64, f64); N]) -> f64 {
    // Each number is an integer times 2^(exponent - 1075), so a product's lowest bit is at the sum of two exponents.
    let split = |x: f64| match ((x.to_bits() >> 52) as usize & 0x7FF, x.to_bits() & (u64::MAX >> 12)) {
        (0, fraction) => (1, u128::from(fraction)),
        (exponent, fraction) => (exponent, u128::from(fraction | 1 << 52)),
    };
    let mut digits = [0i64; 4096 / 16 + 8];
    for (a, b) in products {
        let ((low_a, bits_a), (low_b, bits_b), sign) = (split(a), split(b), (a.signum() * b.signum()) as i64);
        let (place, bits) = ((low_a + low_b) / 16, (bits_a * bits_b) << ((low_a + low_b) % 16));
        (0..8).for_each(|digit| digits[place + digit] += sign * i64::from((bits >> (16 * digit)) as u16));
    }
    let (carry, any) = digits
        .iter()
        .fold((0, false), |(carry, any), digit| ((carry + digit) >> 16, any || (carry + digit) as u16 != 0));
    if carry < 0 { -1.0 } else { f64::from(carry > 0 || any) }
}
