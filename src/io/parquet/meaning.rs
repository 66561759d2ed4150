//! What the stored values of a Parquet column stand for, by its logical type and the notes of its writer.

use std::collections::{HashMap, HashSet};

use arrow_schema::{DataType, Schema, TimeUnit as ArrowUnit};
use parquet::basic::{ConvertedType, LogicalType, TimeUnit, Type};
use parquet::file::metadata::FileMetaData;
use parquet::schema::types::ColumnDescriptor;
use serde_json::Value;

use crate::io::names::tidy;
use crate::io::table::Kind;

const SECONDS_PER_DAY: f64 = 86_400.0;

/// What the stored values stand for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Meaning {
    /// A number, once it is divided by this.
    Number(f64),
    Unsigned,
    Half,
    Boolean,
    /// Days since 1970, once it is divided by this.
    Date(f64),
    /// A fraction of a day, once it is divided by this.
    Time(f64),
    Text,
}

impl Meaning {
    pub fn kind(self) -> Kind {
        match self {
            Self::Number(_) | Self::Unsigned | Self::Half | Self::Boolean => Kind::Number,
            Self::Date(_) => Kind::Date,
            Self::Time(_) => Kind::Time,
            Self::Text => Kind::Level,
        }
    }
}

/// What Arrow and pandas note in a file's metadata, because Parquet's own types cannot express it.
#[derive(Default)]
pub(super) struct Annotations {
    arrow: Option<Schema>,
    /// pandas' description of each column.
    pandas: HashMap<String, Value>,
    index_columns: HashSet<String>,
}

impl Annotations {
    pub fn of(file: &FileMetaData) -> Self {
        let notes = file.key_value_metadata();
        // A column of a type that the library does not know must not keep the others from being read.
        let arrow = parquet::arrow::parquet_to_arrow_schema(file.schema_descr(), notes).ok();
        let pandas = notes.into_iter().flatten().find(|note| note.key == "pandas");
        let pandas: Value = pandas.and_then(|note| serde_json::from_str(note.value.as_ref()?).ok()).unwrap_or_default();
        let listed = |key: &str| pandas[key].as_array().into_iter().flatten();
        let named = |column: &Value| Some((tidy(column["field_name"].as_str()?), column.clone()));
        Self {
            arrow,
            pandas: listed("columns").filter_map(named).collect(),
            index_columns: listed("index_columns").filter_map(Value::as_str).map(tidy).collect(),
        }
    }

    /// Whether a column is the index of a frame. Other programs drop pandas' notes, but keep the names it made up.
    pub fn is_index(&self, name: &str) -> bool {
        self.index_columns.contains(name) || name.starts_with("__index_level_") || name == "__null_dask_index__"
    }

    pub fn is_pandas_categorical(&self, name: &str) -> bool {
        self.pandas.get(name).is_some_and(|column| column["pandas_type"] == "categorical")
    }

    /// The Arrow type of `column`, which is in the top-level field at `root`.
    pub fn arrow_type(&self, root: usize, column: &ColumnDescriptor) -> Option<&DataType> {
        let field = self.arrow.as_ref()?.fields().get(root)?;
        column.path().parts()[1..].iter().try_fold(field.data_type(), |parent, name| match parent {
            DataType::Struct(fields) => Some(fields.find(name)?.1.data_type()),
            _ => None,
        })
    }

    /// The units in a second, if pandas notes that a column holds durations.
    fn pandas_duration(&self, name: &str) -> Option<f64> {
        match self.pandas.get(name)?["numpy_type"].as_str()?.strip_prefix("timedelta64")? {
            "[s]" => Some(1.0),
            "[ms]" => Some(1e3),
            "[us]" => Some(1e6),
            _ => Some(1e9),
        }
    }

    /// The meaning of the column `name`, unless its values are lists or binary data. Durations are in seconds.
    pub fn meaning(&self, name: &str, root: usize, column: &ColumnDescriptor) -> Option<Meaning> {
        use ConvertedType as C;
        let per_second = |unit: &ArrowUnit| match unit {
            ArrowUnit::Second => 1.0,
            ArrowUnit::Millisecond => 1e3,
            ArrowUnit::Microsecond => 1e6,
            ArrowUnit::Nanosecond => 1e9,
        };
        let date = |per_second: f64| Meaning::Date(per_second * SECONDS_PER_DAY);
        // fastparquet stores durations as times.
        let time = |per_second: f64| match self.pandas_duration(name) {
            Some(_) => Meaning::Number(per_second),
            None => Meaning::Time(per_second * SECONDS_PER_DAY),
        };
        Some(match (column.logical_type_ref(), column.converted_type(), column.physical_type()) {
            _ if column.max_rep_level() > 0 => return None,
            (Some(LogicalType::Float16), ..) if column.type_length() == 2 => Meaning::Half,
            (Some(LogicalType::Timestamp(stamp)), ..) if stamp.unit == TimeUnit::NANOS => date(1e9),
            (Some(LogicalType::Time(of_day)), ..) if of_day.unit == TimeUnit::NANOS => time(1e9),
            (_, C::TIMESTAMP_MICROS, _) | (.., Type::INT96) => date(1e6),
            (_, C::TIMESTAMP_MILLIS, _) => date(1e3),
            (_, C::TIME_MICROS, _) => time(1e6),
            (_, C::TIME_MILLIS, _) => time(1e3),
            (_, C::DATE, _) => Meaning::Date(1.0),
            (_, C::DECIMAL, _) => Meaning::Number(10_f64.powi(column.type_scale())),
            (_, C::UINT_32 | C::UINT_64, _) => Meaning::Unsigned,
            (.., Type::BOOLEAN) => Meaning::Boolean,
            (.., Type::BYTE_ARRAY) => Meaning::Text,
            (.., Type::FIXED_LEN_BYTE_ARRAY) => return None,
            // What Parquet has no type for is stored as plain integers.
            _ => match self.arrow_type(root, column) {
                Some(DataType::Duration(unit)) => Meaning::Number(per_second(unit)),
                Some(DataType::Timestamp(unit, _)) => date(per_second(unit)),
                Some(DataType::Time32(unit) | DataType::Time64(unit)) => time(per_second(unit)),
                Some(DataType::Date64) => date(1e3),
                _ => Meaning::Number(self.pandas_duration(name).unwrap_or(1.0)),
            },
        })
    }

    /// The meaning that a column with this `meaning` has as a number, for a model that was fitted on times and
    /// durations in their stored units. Only the durations of pandas were converted for those.
    pub fn in_stored_units(&self, meaning: Meaning, name: &str, column: &ColumnDescriptor) -> Meaning {
        let is_plain = column.logical_type_ref().is_none()
            && column.converted_type() == ConvertedType::NONE
            && column.physical_type() != Type::INT96;
        let is_temporal = match meaning {
            Meaning::Number(_) => column.converted_type() != ConvertedType::DECIMAL,
            Meaning::Time(_) => true,
            Meaning::Date(_) => is_plain,
            _ => false,
        };
        if is_temporal { Meaning::Number(self.pandas_duration(name).unwrap_or(1.0)) } else { meaning }
    }
}
