//! Opens spreadsheets with size limits, because a small compressed file can expand beyond the available memory.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use calamine::{Cell, Data, DataRef, Range, Reader, Sheets};
use quick_xml::events::{BytesStart, Event};
use zip::ZipArchive;

use crate::common::error::{Error, InFile, Result};
use crate::common::input::{MAX_DATA_MB, catch_parser_panic, corrupt_file_error};

/// The maximum cell count in the bounding rectangle of a sheet's or a layer's values.
pub(in crate::geo) const MAX_CELL_COUNT: u64 = 20_000_000;
const MAX_BYTES: u64 = MAX_DATA_MB << 20;

/// An open workbook.
pub(super) struct Workbook {
    path: PathBuf,
    sheets: Sheets<BufReader<File>>,
}

impl Workbook {
    pub(crate) fn from_file(path: &Path) -> Result<Self> {
        catch_parser_panic(path, || {
            // An `.xls` file is not a ZIP archive.
            if let Ok(mut archive) = ZipArchive::new(BufReader::new(File::open(path).in_file(path)?)) {
                if measure_decompressed_size(&mut archive).map_err(|error| corrupt_file_error(path, error))? > MAX_BYTES
                {
                    return Err(make_size_limit_error(path, format!("unpacks to over {MAX_DATA_MB} MB")));
                }
                if let Ok(content) = archive.by_name("content.xml") {
                    measure_ods_extent(content).map_err(|error| corrupt_file_error(path, error))?.check_limits(path)?;
                }
            }
            let sheets = calamine::open_workbook_auto(path).map_err(|error| corrupt_file_error(path, error))?;
            Ok(Self { path: path.to_owned(), sheets })
        })
    }

    pub(crate) fn list_sheet_names(&self) -> Vec<String> {
        self.sheets.sheet_names()
    }

    pub(crate) fn read_sheet(&mut self, name: &str) -> Result<Range<Data>> {
        let Self { path, sheets } = self;
        catch_parser_panic(path, || {
            let Sheets::Xlsx(workbook) = sheets else {
                return sheets.worksheet_range(name).map_err(|error| corrupt_file_error(path, error));
            };
            let mut reader = match workbook.worksheet_cells_reader(name) {
                Err(calamine::XlsxError::NotAWorksheet(_)) => return Ok(Range::empty()),
                reader => reader.map_err(|error| corrupt_file_error(path, error))?,
            };
            let (mut cells, mut extent) = (Vec::new(), SheetExtent::default());
            while let Some(cell) = reader.next_cell().map_err(|error| corrupt_file_error(path, error))? {
                let ((row, column), value) = (cell.get_position(), cell.get_value());
                if *value != DataRef::Empty {
                    extent.expand_bounds(u64::from(row) + 1, u64::from(column) + 1);
                    extent.byte_count += if let DataRef::SharedString(text) = value { text.len() as u64 } else { 0 };
                    extent.check_limits(path)?;
                    cells.push(Cell::new((row, column), value.clone().into()));
                }
            }
            Range::from_sparse(cells).in_file(path)
        })
    }
}

fn make_size_limit_error(path: &Path, problem: String) -> Error {
    Error::file(path, format!("{problem}, which is the limit; save the table alone as CSV"))
}

/// The decompressed size of all members, up to `MAX_BYTES + 1`. The sizes that an archive declares are untrusted.
fn measure_decompressed_size(archive: &mut ZipArchive<BufReader<File>>) -> io::Result<u64> {
    let mut byte_count = 0;
    for index in 0..archive.len() {
        byte_count += io::copy(&mut archive.by_index(index)?.take(MAX_BYTES + 1 - byte_count), &mut io::sink())?;
    }
    Ok(byte_count)
}

/// The bounding size of a sheet's values, and the byte count of their text.
#[derive(Default)]
struct SheetExtent {
    row_count: u64,
    column_count: u64,
    /// The cell count of the preceding sheets.
    earlier_cells: u64,
    byte_count: u64,
}

impl SheetExtent {
    fn expand_bounds(&mut self, rows: u64, columns: u64) {
        (self.row_count, self.column_count) = (self.row_count.max(rows), self.column_count.max(columns));
    }

    fn count_cells(&self) -> u64 {
        self.row_count.saturating_mul(self.column_count).saturating_add(self.earlier_cells)
    }

    fn check_limits(&self, path: &Path) -> Result<()> {
        match (self.count_cells(), self.byte_count) {
            (..=MAX_CELL_COUNT, ..=MAX_BYTES) => Ok(()),
            _ => Err(make_size_limit_error(
                path,
                format!("spans over {MAX_CELL_COUNT} cells or {MAX_DATA_MB} MB of text"),
            )),
        }
    }
}

/// Measures the expanded size of `content`. ODS run-length encodes rows and cells, and the reader expands them eagerly.
fn measure_ods_extent(content: impl Read) -> quick_xml::Result<SheetExtent> {
    let get_repeat_count = |element: &BytesStart, name: &str| -> u64 {
        let count = element.try_get_attribute(name).ok().flatten();
        count.and_then(|count| count.value.parse::<u32>().ok()).map_or(1, u64::from)
    };
    let (mut reader, mut buffer) = (quick_xml::Reader::from_reader(BufReader::new(content)), Vec::new());
    let (mut extent, mut rows, mut columns, mut row_copies, mut copies) = (SheetExtent::default(), 0, 0, 1, 1u64);
    loop {
        buffer.clear();
        let mut text_bytes = 0;
        match reader.read_event_into(&mut buffer)? {
            Event::Eof => return Ok(extent),
            Event::Start(element) | Event::Empty(element) => match element.name().as_ref() {
                "table:table" => {
                    (extent, rows) = (
                        SheetExtent { earlier_cells: extent.count_cells(), row_count: 0, column_count: 0, ..extent },
                        0,
                    );
                }
                "table:table-row" => {
                    row_copies = get_repeat_count(&element, "table:number-rows-repeated");
                    (rows, columns) = (rows + row_copies, 0);
                }
                "table:table-cell" | "table:covered-table-cell" => {
                    let column_copies = get_repeat_count(&element, "table:number-columns-repeated");
                    (columns, copies) = (columns + column_copies, row_copies * column_copies);
                    if element.contains("value") || element.contains("formula") {
                        extent.expand_bounds(rows, columns);
                        text_bytes = element.len() as u64 * u64::from(copies > 1);
                    }
                }
                "text:s" => text_bytes = get_repeat_count(&element, "text:c"),
                _ => {}
            },
            Event::Text(text) => text_bytes = text.trim().len() as u64,
            _ => {}
        }
        extent.byte_count = extent.byte_count.saturating_add(copies.saturating_mul(text_bytes));
    }
}
