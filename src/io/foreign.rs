//! Recognising formats that cannot be read, so that the error names the format and not a symptom of it.

use crate::data::Schema;
use crate::{Error, Result};

/// The longest signature of a binary format.
pub(super) const SIGNATURE_BYTES: usize = 16;

const CONVERT: &str = "convert it to CSV or Parquet";

/// Fails if a file that begins with `start` is in a binary format that cannot be read.
pub(super) fn refuse_foreign_binary(start: &[u8], label: &str) -> Result<()> {
    const RECOMPRESS: &str = "use gzip or zstd, or decompress it first";
    let (format, help) = match start {
        [b'P', b'K', 3, 4, ..] | [0xD0, 0xCF, 0x11, 0xE0, ..] => {
            ("a spreadsheet or a zip archive", "save the sheet as CSV, or unpack the archive")
        }
        [b'B', b'Z', b'h', _, rest @ ..] if rest.starts_with(b"1AY&SY") => ("compressed with bzip2", RECOMPRESS),
        [0xFD, b'7', b'z', b'X', b'Z', ..] => ("compressed with xz", RECOMPRESS),
        [0x04, 0x22, 0x4D, 0x18, ..] => ("compressed with LZ4", RECOMPRESS),
        [b'7', b'z', 0xBC, 0xAF, ..] => ("a 7-Zip archive", "unpack it"),
        [0x80, 2..=5, ..] => ("a Python pickle", CONVERT),
        [0x89, b'H', b'D', b'F', ..] => ("an HDF5 file", CONVERT),
        _ if start.starts_with(b"ARROW1\0") => ("an Arrow or Feather file", CONVERT),
        _ if start.starts_with(b"SQLite format 3\0") => ("an SQLite database", "export the table as CSV"),
        _ => return Ok(()),
    };
    Err(Error::input(format!("{label} is {format}"), help))
}

/// The same for decoded text, for a job that needs the `expected` columns.
pub(super) fn refuse_foreign_text(start: &[u8], label: &str, expected: &[String]) -> Result<()> {
    let begins = |line: &[u8], prefix: &str| {
        line.get(..prefix.len()).is_some_and(|begin| begin.eq_ignore_ascii_case(prefix.as_bytes()))
    };
    let lines = || start.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
    let first = lines().find(|line| !line.is_empty() && !line.starts_with(b"%")).unwrap_or_default();
    let start = start.trim_ascii_start();
    let is_json = || {
        let inside = start.strip_prefix(b"[").unwrap_or(start).trim_ascii_start();
        inside.strip_prefix(b"{").is_some_and(|members| members.trim_ascii_start().starts_with(b"\""))
    };
    // The attributes of an ARFF file pass for a title, so its rows can be read as long as no name is needed.
    let needs_names = || !expected.iter().all(|name| Schema::is_default_name(name));
    let (format, help) = if begins(first, "@relation") && needs_names() {
        let rest = lines().position(|line| begins(line, "@data")).map_or(String::new(), |last| {
            format!(", or pass --skip-lines {} --no-header --quote \"'\" and call the columns c1, c2, ...", last + 1)
        });
        ("an ARFF file", format!("{CONVERT}{rest}"))
    } else if is_json() {
        ("JSON", CONVERT.into())
    } else if ["<?xml", "<!doctype", "<html"].iter().any(|prefix| begins(start, prefix)) {
        ("HTML or XML", format!("if it was downloaded, fetch the data and not its page; otherwise {CONVERT}"))
    } else if begins(start, "%%MatrixMarket") {
        ("a Matrix Market file", "convert it to LIBSVM".into())
    } else if begins(start, "version https://git-lfs") {
        ("a Git LFS pointer", "fetch the data with `git lfs pull`".into())
    } else {
        return Ok(());
    };
    Err(Error::input(format!("{label} is {format}, which cannot be read as a table"), help))
}
