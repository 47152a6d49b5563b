//! A trace file as rows with named columns, however it was saved.

use std::{
    io::{self, Cursor, Read},
    str::FromStr,
};

use anyhow::{Context, Result, anyhow, ensure};
use csv::{ReaderBuilder, StringRecord, Terminator, Trim};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// The header must stand within this many bytes, so that a file of another sort is refused at once.
const HEAD_BYTES: u64 = 64 << 10;

pub(super) struct Table<'a> {
    reader: csv::Reader<Box<dyn Read + 'a>>,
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

fn position(header: &StringRecord, name: &str) -> Option<usize> {
    header.iter().position(|field| field.trim_matches('"').eq_ignore_ascii_case(name))
}

impl<'a> Table<'a> {
    /// Finds the first row that has all the columns of one of `headers`, and gives the index of that one.
    pub(super) fn open(input: impl Read + 'a, headers: &[&[&'static str]]) -> Result<(usize, Self)> {
        let mut input = DecodeReaderBytesBuilder::new().strip_bom(true).build(input);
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
        let mut table = Self {
            reader: reader(Box::new(Newlines(Cursor::new(head).chain(input), cr_only).chain(&b"\n"[..])), separator),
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
        let more = self.reader.read_byte_record(&mut bytes)?;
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

    pub(super) fn text(&self, column: &str) -> Result<&str> {
        let field = self.columns.iter().find(|(name, _)| *name == column).and_then(|&(_, at)| self.record.get(at));
        field.filter(|field| !field.is_empty()).with_context(|| format!("`{column}` is missing"))
    }

    pub(super) fn number<T: FromStr>(&self, column: &str) -> Result<T> {
        let text = self.text(column)?;
        // Data frames write whole numbers so. More zeros could be thousands.
        text.strip_suffix(".0")
            .unwrap_or(text)
            .parse()
            .map_err(|_| self.wrong(column, "a whole number in range, in plain digits"))
    }

    pub(super) fn wrong(&self, column: &str, expected: &str) -> anyhow::Error {
        let text: String = self.text(column).unwrap_or_default().chars().take(40).collect();
        anyhow!("`{column}` is {text:?}, which is not {expected}")
    }
}
