//! NumPy's `.npy` files, of any numeric type and either order.

use std::ops::Range;

use ndarray_npy::npy::header::Header;

use super::content::Content;
use super::markers::{Sentinels, Storage};
use super::store::Stored;
use super::table::{Batch, Dictionary, GapCounts, Kind, MAX_COLUMNS, Sink, Table, Want};
use crate::data::{Conventions, ElementType, Order, Schema};
use crate::{Error, Result};

/// How many values are converted between releases of the file's pages.
const BLOCK_VALUES: usize = 1 << 18;

/// Converts the elements that start `step` bytes apart.
type Decode = fn(bytes: &[u8], step: usize, out: &mut [f64]);

pub(super) struct Array {
    content: Content,
    label: String,
    /// NumPy's name of the type, such as `<f4`.
    descriptor: String,
    decode: Decode,
    element_bytes: usize,
    /// Where the values start.
    offset: usize,
    pub rows: usize,
    pub order: Order,
    names: Vec<String>,
    sentinels: Sentinels,
}

fn decoder(descriptor: &str) -> Option<(Decode, usize)> {
    macro_rules! types {
        ($($code:literal => $type:ty, $widen:expr;)*) => {
            match descriptor.split_at_checked(1)? {
                $(("<" | "|", $code) => types!(@with $type, from_le_bytes, $widen),
                (">", $code) => types!(@with $type, from_be_bytes, $widen),)*
                _ => None,
            }
        };
        (@with $type:ty, $from:ident, $widen:expr) => {{
            let decode: Decode = |bytes, step, out| {
                for (out, bytes) in out.iter_mut().zip(bytes.chunks(step)) {
                    *out = $widen(<$type>::$from(*bytes.first_chunk().expect("the file's length was checked")));
                }
            };
            Some((decode, size_of::<$type>()))
        }};
    }
    types! {
        "f8" => f64, f64::from; "f4" => f32, f64::from; "f2" => half::f16, f64::from; "b1" => u8, f64::from;
        "i1" => i8, f64::from; "i2" => i16, f64::from; "i4" => i32, f64::from; "i8" => i64, |value| value as f64;
        "u1" => u8, f64::from; "u2" => u16, f64::from; "u4" => u32, f64::from; "u8" => u64, |value| value as f64;
    }
}

impl Array {
    pub fn new(content: Content, label: &str, conventions: &Conventions) -> Result<Self> {
        let invalid = |problem: String| {
            Error::input(format!("{label} {problem}"), "save a 1-D or 2-D array of numbers with numpy.save")
        };
        let mut rest = content.as_ref();
        // The header's parser takes time exponential in the depth of brackets; a plain array has two levels.
        let brackets =
            rest.iter().take_while(|&&byte| byte != b'}').skip(12).filter(|byte| b"([{".contains(byte)).count();
        if brackets > 8 {
            return Err(invalid("holds records, not plain numbers".into()));
        }
        let header =
            Header::from_reader(&mut rest).map_err(|cause| invalid(format!("has a damaged header: {cause:.200}")))?;
        let descriptor = header.type_descriptor.as_string().cloned().unwrap_or_else(|| "records".into());
        let (decode, element_bytes) =
            decoder(&descriptor).ok_or_else(|| invalid(format!("holds {descriptor}, not real numbers")))?;
        let (rows, columns) = match header.shape[..] {
            [rows] => (rows, 1),
            [rows, columns] if (1..=MAX_COLUMNS).contains(&columns) => (rows, columns),
            _ => {
                return Err(invalid(format!(
                    "has the shape {:?}; it needs rows, and 1 to {MAX_COLUMNS} columns",
                    header.shape
                )));
            }
        };
        if rows.checked_mul(columns * element_bytes) != Some(rest.len()) {
            return Err(invalid(format!(
                "is cut short or damaged: its {} bytes are not {rows} x {columns} values",
                rest.len()
            )));
        }
        let storage = match &descriptor[1..] {
            "f2" => Storage::Half,
            "f4" => Storage::Single,
            _ => Storage::Exact,
        };
        Ok(Self {
            offset: content.as_ref().len() - rest.len(),
            order: if header.layout.is_fortran() { Order::ColumnMajor } else { Order::RowMajor },
            names: (0..columns).map(Schema::default_name).collect(),
            sentinels: Sentinels::numbers(conventions, storage),
            label: label.into(),
            content,
            descriptor,
            decode,
            element_bytes,
            rows,
        })
    }

    /// The whole array in place, if its values are stored as those of its [`element_type`](Self::element_type) `T` are.
    pub fn in_place<T: bytemuck::Pod>(&self) -> Option<Stored<T>> {
        let native = if cfg!(target_endian = "little") { "<f" } else { ">f" };
        let is_native = self.element_bytes == 1 || self.descriptor.starts_with(native);
        let is_aligned = bytemuck::try_cast_slice::<u8, T>(&self.content.as_ref()[self.offset..]).is_ok();
        (is_native && is_aligned).then(|| Stored::InFile(self.content.clone(), self.offset))
    }

    /// The type that a matrix holds its values in.
    pub fn element_type(&self) -> ElementType {
        match &self.descriptor[1..] {
            "f4" => ElementType::F32,
            "f2" => ElementType::F16,
            "i1" => ElementType::I8,
            "u1" | "b1" => ElementType::U8,
            _ => ElementType::F64,
        }
    }

    /// Fills `block` with whole rows from `first` on, row after row, and returns which. It lets go of the file's pages.
    pub fn read_block(&self, first: usize, block: &mut Vec<f64>) -> Range<usize> {
        let (columns, size, bytes) = (self.names.len(), self.element_bytes, &self.content.as_ref()[self.offset..]);
        // Each column of a column-major file is another place to read, which only a long run repays.
        let values = if self.order == Order::ColumnMajor && columns > 64 { 8 * BLOCK_VALUES } else { BLOCK_VALUES };
        let rows = (values / columns).max(16).min(self.rows - first);
        block.resize(rows * columns, 0.0);
        if self.order == Order::RowMajor {
            (self.decode)(&bytes[first * columns * size..], size, block);
        } else {
            for group in (0..columns).step_by(32) {
                for (row, out) in (first..).zip(block.chunks_mut(columns)) {
                    let start = (group * self.rows + row) * size;
                    (self.decode)(&bytes[start..], self.rows * size, &mut out[group..columns.min(group + 32)]);
                }
                self.content.release();
            }
        }
        self.content.release();
        first..first + rows
    }

    /// Calls `visit` with each block, after the number of its first row.
    pub fn each_block(&self, mut visit: impl FnMut(usize, &[f64]) -> Result<()>) -> Result<()> {
        let (mut first, mut block) = (0, Vec::new());
        while first < self.rows {
            let rows = self.read_block(first, &mut block);
            visit(first, &block)?;
            first = rows.end;
        }
        Ok(())
    }

    /// Fails if any of these `columns` of the `block` from row `first` on holds a NaN or an infinity.
    pub fn check_finite(
        &self,
        first: usize,
        block: &[f64],
        columns: impl Iterator<Item = usize> + Clone,
    ) -> Result<()> {
        if block.iter().fold(true, |finite, value| finite & value.is_finite()) {
            return Ok(());
        }
        for (row, values) in (first..).zip(block.chunks(self.names.len())) {
            if let Some(column) = columns.clone().find(|&column| !values[column].is_finite()) {
                return Err(self.not_finite(row, column, values[column]));
            }
        }
        Ok(())
    }

    /// Replaces the markers in the `block` from row `first` on by NaN, and fails if it holds an infinity.
    pub fn mark_missing(&self, first: usize, block: &mut [f64]) -> Result<()> {
        for (position, value) in block.iter_mut().enumerate() {
            if self.sentinels.contains(*value) {
                *value = f64::NAN;
            } else if value.is_infinite() {
                return Err(self.not_finite(first + position / self.names.len(), position % self.names.len(), *value));
            }
        }
        Ok(())
    }

    /// The text of a `value`, with the digits of the array's own type.
    fn to_text(&self, value: f64) -> String {
        if self.element_type() != ElementType::F64 { (value as f32).to_string() } else { value.to_string() }
    }

    fn not_finite(&self, row: usize, column: usize, value: f64) -> Error {
        let problem = format!("{} has {value} at [{row}, {column}], in column {:?}", self.label, self.names[column]);
        Error::input(problem, if value.is_nan() { "pass --missing drop or --missing fill" } else { "remove that row" })
    }
}

impl Table for Array {
    fn names(&self) -> &[String] {
        &self.names
    }

    fn description(&self) -> String {
        format!(".npy of {}", self.descriptor)
    }

    fn narrow_type(&self, _column: usize) -> Option<ElementType> {
        Some(self.element_type()).filter(|element| element.bytes() < 4)
    }

    fn kind(&self, _column: usize) -> Result<Kind> {
        Ok(Kind::Number)
    }

    fn read(&mut self, wants: &[Want], sink: Sink<'_>) -> Result<()> {
        self.each_block(|mut row, block| {
            let mut dictionaries: Vec<Dictionary> = wants.iter().map(|_| Dictionary::default()).collect();
            let (mut cells, mut gaps) = (Vec::with_capacity(block.len()), GapCounts::default());
            for values in block.chunks(self.names.len()) {
                for (index, &Want { column, kind }) in wants.iter().enumerate() {
                    let value = values[column];
                    cells.push(match kind {
                        Kind::Verbatim => dictionaries[index].code_number(self.to_text(value)),
                        _ if value.is_nan() || self.sentinels.contains(value) => {
                            gaps.add(index, self.to_text(value).as_bytes())
                        }
                        _ if value.is_infinite() => return Err(self.not_finite(row, column, value)),
                        Kind::Level => dictionaries[index].code_number(value),
                        Kind::Number | Kind::Date | Kind::Time => value,
                    });
                }
                row += 1;
            }
            let texts = dictionaries.into_iter().map(|dictionary| dictionary.texts).collect();
            sink(Batch { cells, texts, gaps: gaps.into_list(), ..Batch::default() })
        })
    }
}
