//! A trace file as rows with named columns, however it was saved.

use std::{
    io::{self, Cursor, Read},
    str::FromStr,
};

use anyhow::{Context, Result, anyhow, ensure};
use csv::{ReaderBuilder, StringRecord, Terminator, Trim};

/// The header must stand within this many bytes, so that a file of another sort is refused at once.
const HEAD_BYTES: u64 = 64 << 10;
/// No row is longer, unless a quote is left open and takes in the rest of the file.
const MAX_ROW_BYTES: usize = 1 << 20;

pub(super) struct Table<'a> {
    reader: csv::Reader<Rows<'a>>,
    /// The columns that were asked for, and where each stands.
    columns: Vec<(&'static str, usize)>,
    width: usize,
    record: StringRecord,
    /// The rows above the header.
    pub(super) titles: Vec<StringRecord>,
}

/// Rows end at LF alone, and a CR is trimmed: the reader counts lines rightly only then.
fn reader<R: Read>(input: R, separator: u8) -> csv::Reader<R> {
    let mut builder = ReaderBuilder::new();
    builder.has_headers(false).flexible(true).trim(Trim::All).delimiter(separator).terminator(Terminator::Any(b'\n'));
    builder.from_reader(input)
}

/// Turns each CR into LF if it is switched on, for a file whose lines end in CR alone.
struct Newlines<R>(R, bool);

impl<R: Read> Read for Newlines<R> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(bytes)?;
        if self.1 {
            bytes[..count].iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
        }
        Ok(count)
    }
}

/// Bounds the bytes of one row, and supplies a last line end if the file has none.
struct Rows<'a> {
    input: Box<dyn Read + 'a>,
    bytes_in_row: usize,
    last_byte: u8,
    has_added_line_end: bool,
}

impl Read for Rows<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        if self.bytes_in_row > MAX_ROW_BYTES {
            return Err(io::Error::other("it is longer than 1 MiB; is a quote left open?"));
        }
        let mut count = self.input.read(bytes)?;
        if count == 0 && self.last_byte != b'\n' {
            count = (&b"\n"[..]).read(bytes)?;
            self.has_added_line_end = true;
        }
        self.last_byte = bytes[..count].last().copied().unwrap_or(self.last_byte);
        self.bytes_in_row += count;
        Ok(count)
    }
}

/// The plain digits of a whole number that a spreadsheet wrote as `2E+00` or `1,5E+06`.
fn from_exponent_form(text: &str) -> Option<String> {
    let number: f64 = text.contains(['e', 'E']).then(|| text.replace(',', "."))?.parse().ok()?;
    // Above 2^53 a float no longer holds every whole number.
    (number.fract() == 0.0 && number.abs() <= (1u64 << 53) as f64).then(|| format!("{number:.0}"))
}

fn position(header: &StringRecord, name: &str) -> Option<usize> {
    header.iter().position(|field| field.trim_matches('"').eq_ignore_ascii_case(name))
}

impl<'a> Table<'a> {
    /// Finds the first row that has all the columns of one of `headers`, and gives the index of that one.
    pub(super) fn open(mut input: impl Read + 'a, headers: &[&[&'static str]]) -> Result<(usize, Self)> {
        let mut head = Vec::new();
        input.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
        let (text, cr_only) = (String::from_utf8_lossy(&head), !head.contains(&b'\n'));
        let format_of = |row: &StringRecord| {
            headers.iter().position(|names| names.iter().all(|name| position(row, name).is_some()))
        };
        let found = [b',', b';', b'\t', b'|'].into_iter().find_map(|separator| {
            let mut rows =
                reader(Newlines(text.as_bytes(), cr_only), separator).into_records().map_while(Result::ok).enumerate();
            rows.find_map(|(index, row)| Some((separator, index, format_of(&row)?, row)))
        });
        let (separator, index, format, header) = found.with_context(|| {
            let headers: Vec<_> = headers.iter().map(|names| format!("`{}`", names.join(","))).collect();
            let first: String = text.trim_start().chars().take_while(|&c| c != '\n').take(60).collect();
            let start = if first.is_empty() { "is empty".into() } else { format!("starts with {:?}", first.trim()) };
            format!("found no header with the columns {}; the file {start}", headers.join(" or "))
        })?;
        let input = Box::new(Newlines(Cursor::new(head).chain(input), cr_only));
        let mut table = Self {
            reader: reader(Rows { input, bytes_in_row: 0, last_byte: b'\n', has_added_line_end: false }, separator),
            columns: headers[format].iter().filter_map(|name| Some((*name, position(&header, name)?))).collect(),
            width: header.len(),
            record: StringRecord::new(),
            titles: Vec::new(),
        };
        for _ in 0..=index {
            table.read()?;
            table.titles.push(table.record.clone());
        }
        table.titles.pop();
        Ok((format, table))
    }

    fn read(&mut self) -> Result<bool> {
        let mut bytes = std::mem::take(&mut self.record).into_byte_record();
        let row = self.row() + 1;
        self.reader.get_mut().bytes_in_row = 0;
        let more = self.reader.read_byte_record(&mut bytes).with_context(|| format!("row {row}"))?;
        self.record = StringRecord::from_byte_record_lossy(bytes);
        Ok(more)
    }

    /// Calls `visit` for each row that is not blank, and puts the row's number before any error.
    pub(super) fn for_each(&mut self, mut visit: impl FnMut(&Self) -> Result<()>) -> Result<()> {
        while self.read()? {
            if self.record.iter().any(|field| !field.is_empty()) {
                self.check_width().and_then(|()| visit(self)).with_context(|| format!("row {}", self.row()))?;
            }
        }
        Ok(())
    }

    /// A stray separator, as in `1,024`, would shift the columns unseen, and an open quote would swallow rows.
    fn check_width(&self) -> Result<()> {
        let (fields, width) = (self.record.len(), self.width);
        ensure!(self.record.iter().skip(width).all(str::is_empty), "it has {fields} fields, and the header {width}");
        ensure!(!self.record.as_slice().contains('\n'), "a field that ends here spans lines; is a quote left open?");
        Ok(())
    }

    /// The line of the file, from 1.
    pub(super) fn row(&self) -> u64 {
        self.reader.position().line() - 1
    }

    /// Whether this is the last row, and the file ends within it.
    pub(super) fn lacks_line_end(&self) -> bool {
        self.reader.get_ref().has_added_line_end
    }

    pub(super) fn text(&self, column: &str) -> Result<&str> {
        let field = self.columns.iter().find(|(name, _)| *name == column).and_then(|&(_, at)| self.record.get(at));
        field.filter(|field| !field.is_empty()).with_context(|| format!("`{column}` is missing"))
    }

    pub(super) fn number<T: FromStr>(&self, column: &str) -> Result<T> {
        let text = self.text(column)?;
        // Data frames write whole numbers so. More zeros could be thousands.
        let plain = text.strip_suffix(".0").unwrap_or(text).parse().ok();
        plain
            .or_else(|| from_exponent_form(text)?.parse().ok())
            .ok_or_else(|| self.wrong(column, "a whole number in range"))
    }

    pub(super) fn wrong(&self, column: &str, expected: &str) -> anyhow::Error {
        let text: String = self.text(column).unwrap_or_default().chars().take(40).collect();
        anyhow!("`{column}` is {text:?}, which is not {expected}")
    }
}
