//! The one byte that is kept of each row, from which samples are drawn. `shaders/importance.wgsl` is the GPU's copy.

/// How much a row can add to the curvature, compared with an ordinary row: its weight times its
/// squared length in standard units. One byte holds it to a quarter of an octave, from 2^-24 to 2^40.
#[derive(Clone, Copy, Default, bytemuck::Zeroable, bytemuck::Pod)]
#[repr(transparent)]
pub(crate) struct Importance(pub u8);

impl Importance {
    const LOWEST_BITS: i32 = (127 - 24) << 2;

    #[inline(always)]
    pub fn new(weight: f32, size: f32) -> Self {
        let code = ((weight * size).to_bits() >> 21) as i32 - Self::LOWEST_BITS;
        Self(if weight > 0.0 { code.clamp(1, 255) as u8 } else { 0 })
    }

    /// This importance, for a row whose curvature is `factor` times the usual.
    pub fn times(self, factor: Self) -> Self {
        let code = i32::from(self.0) + i32::from(factor.0) - i32::from(Self::of(1.0).0);
        Self(if self.0 == 0 { 0 } else { code.clamp(1, 255) as u8 })
    }

    pub fn of(value: f64) -> Self {
        Self::new(1.0, value as f32)
    }

    pub fn value(self) -> f64 {
        let bits = (i32::from(self.0) + Self::LOWEST_BITS) << 21;
        if self.0 == 0 { 0.0 } else { f32::from_bits(bits as u32).into() }
    }
}
