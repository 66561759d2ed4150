//! The cells of the feature columns as they arrive, in the file's own type if that is a narrow one.

use bytemuck::Pod;
use half::f16;

use super::ReadOptions;
use super::features::Features;
use super::store::Store;
use super::table::{Kind, Table, Want};
use crate::Result;
use crate::data::{Element, ElementType};

/// An element type that numbers from a file can be stored in.
pub(super) trait Narrowed: Element + Pod + Into<f64> {
    /// The number itself, if this type can hold it.
    fn narrowed(value: f64) -> Self;
}

macro_rules! narrowed {
    ($($type:ty: $convert:expr),+) => {
        $(impl Narrowed for $type {
            #[inline(always)]
            fn narrowed(value: f64) -> Self {
                $convert(value)
            }
        })+
    };
}
narrowed!(f64: |value| value, f32: |value| value as f32, f16: |value| f16::from_f32(value as f32), i8: |value| value as i8, u8: |value| value as u8);

/// One cell for each feature column, row after row.
pub(super) enum FeatureCells {
    Narrow(Box<dyn NarrowCells>),
    Wide(Store<f64>),
}

pub(super) trait NarrowCells: Send {
    /// Adds a `row` if the type holds all of it exactly, and returns whether it does.
    fn push(&mut self, row: &[f64]) -> Result<bool>;

    fn copy_to(&self, wide: &mut Store<f64>) -> Result<()>;

    fn finish(self: Box<Self>, columns: usize) -> Result<Features>;
}

impl<T: Narrowed> NarrowCells for Store<T> {
    fn push(&mut self, row: &[f64]) -> Result<bool> {
        let is_exact = row.iter().fold(true, |is_exact, &cell| is_exact & (T::narrowed(cell).into() == cell));
        if is_exact {
            self.extend(row.iter().map(|&cell| T::narrowed(cell)))?;
        }
        Ok(is_exact)
    }

    fn copy_to(&self, wide: &mut Store<f64>) -> Result<()> {
        self.blocks(1, 1).try_for_each(|block| wide.extend(self.read(block, 1)?.iter().map(|&cell| cell.into())))
    }

    fn finish(self: Box<Self>, columns: usize) -> Result<Features> {
        let rows = self.len() / columns;
        Ok(Features::dense(Store::finish(*self)?, rows, columns))
    }
}

impl FeatureCells {
    /// Those of the `features` of `table`. Means that fill in missing values need `f64`.
    pub fn new(table: &dyn Table, features: &[Want], fills: bool, options: &ReadOptions) -> Self {
        let types = features.iter().map(|want| table.narrow_type(want.column).filter(|_| want.kind == Kind::Number));
        // `f16` holds every value of the other two.
        let common = types.reduce(|a, b| a.zip(b).map(|(a, b)| if a == b { a } else { ElementType::F16 })).flatten();
        let room = options.room_for_features();
        match common.filter(|_| !fills) {
            Some(ElementType::F16) => Self::Narrow(Box::new(Store::<f16>::new(room, options))),
            Some(ElementType::I8) => Self::Narrow(Box::new(Store::<i8>::new(room, options))),
            Some(ElementType::U8) => Self::Narrow(Box::new(Store::<u8>::new(room, options))),
            _ => Self::Wide(Store::new(room, options)),
        }
    }

    /// Adds a `row`. A later file may store its columns in another type, and then all are widened.
    pub fn push(&mut self, row: &[f64], options: &ReadOptions) -> Result<()> {
        if let Self::Narrow(cells) = self
            && cells.push(row)?
        {
            return Ok(());
        }
        self.widen(options)?.extend(row.iter().copied())
    }

    /// The cells as `f64`, which they then stay.
    pub fn widen(&mut self, options: &ReadOptions) -> Result<&mut Store<f64>> {
        match self {
            Self::Wide(cells) => Ok(cells),
            Self::Narrow(cells) => {
                let mut wide = Store::new(options.room_for_features(), options);
                cells.copy_to(&mut wide)?;
                *self = Self::Wide(wide);
                self.widen(options)
            }
        }
    }
}
