"""File corruption for fuzzing. Most container bytes are checksummed or unread, so members are corrupted too."""

import io
import re
import sqlite3
import struct
import zipfile

import tifffile

NUMBER_PATTERN = re.compile(rb"-?\d+(\.\d+)?(e-?\d+)?")
EXTREME_NUMBERS = b"0 -1 0.0 1e-30 1e9 -1e9 3e38 1e300 65536 4294967295 9223372036854775807 nan inf".split()
EXTREME_BYTES = [
    b"\0\0\0\0",
    b"\xff\xff\xff\xff",
    b"\xff\xff\xff\x7f",
    b"\0\0\0\x80",
    b"\0\0\x01\0",
    b"\xff\xff",
    b"\xf0\x7f",
]


def choose_offset(data, rng):
    """Returns a random offset into `data`, biased toward both ends, where headers are."""
    margin = min(len(data), rng.choice([64, 400, 1500]))
    return rng.choice([rng.randrange(margin), rng.randrange(len(data)), len(data) - 1 - rng.randrange(margin)])


def truncate_bytes(data, rng):
    return data[: choose_offset(data, rng)]


def overwrite_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 2, 8])):
        offset, replacement = choose_offset(data, rng), rng.choice([rng.randbytes(1), rng.choice(EXTREME_BYTES)])
        data[offset : offset + len(replacement)] = replacement
    return bytes(data)


def replace_numbers(data, rng):
    for _ in range(rng.choice([1, 1, 3])):
        if numbers := list(NUMBER_PATTERN.finditer(data)):
            number = rng.choice(numbers[: rng.choice([20, None])])
            data = data[: number.start()] + rng.choice(EXTREME_NUMBERS) + data[number.end() :]
    return data


def drop_or_repeat_token(data, rng):
    tokens = re.findall(rb"[^\n,>]*[\n,>]?", data)
    index = rng.randrange(len(tokens))
    tokens[index] *= rng.choice([0, 2])
    return b"".join(tokens)


def corrupt_text(data, rng):
    return rng.choice(
        [truncate_bytes, overwrite_bytes, drop_or_repeat_token, replace_numbers, replace_numbers, replace_numbers]
    )(data, rng)


def corrupt_binary(data, rng):
    return rng.choice([truncate_bytes, overwrite_bytes, overwrite_bytes, overwrite_bytes])(data, rng)


def corrupt_tiff_tag(data, rng):
    with tifffile.TiffFile(io.BytesIO(data)) as file:
        tag = rng.choice(list(rng.choice(list(file.pages)).tags))
        offset = rng.choice([tag.offset + 4, *3 * [tag.valueoffset + rng.randrange(tag.valuebytecount) // 2 * 2]])
    replacement = rng.choice([struct.pack("<H", rng.randrange(9)), rng.choice(EXTREME_BYTES)])
    return data[:offset] + replacement + data[offset + len(replacement) :]


def corrupt_zip_member(data, rng):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        name = rng.choice([name for name in archive.namelist() if re.search("sheet|content|shared|workbook", name)])
        return replace_member(data, name, [corrupt_text(archive.read(name), rng)])


def replace_member(data, name, chunks):
    buffer = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(data)) as source,
        zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, True, 1) as output,
    ):
        for member in source.namelist():
            with output.open(member, "w") as file:
                file.writelines(chunks if member == name else [source.read(member)])
    return buffer.getvalue()


def edit_database(data, edit):
    database = sqlite3.connect(":memory:")
    database.deserialize(data)
    # The spatial index's triggers call SQL functions that plain SQLite does not define.
    for (trigger,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'trigger'").fetchall():
        database.execute(f'DROP TRIGGER "{trigger}"')
    edit(database)
    database.commit()
    return database.serialize()


def corrupt_database_cell(data, rng):
    def update_cell(database):
        layers = [name for (name,) in database.execute("SELECT table_name FROM gpkg_contents")]
        table = rng.choice([*layers * 4, "gpkg_geometry_columns", "gpkg_spatial_ref_sys"])
        columns = [column[1:3] for column in database.execute(f"PRAGMA table_info({table})") if not column[5]]
        column, column_type = rng.choice([columns[0], rng.choice(columns), rng.choice(columns)])
        row, old_value = rng.choice(database.execute(f'SELECT rowid, "{column}" FROM {table}').fetchall())
        if isinstance(old_value, bytes):
            new_value = corrupt_binary(old_value, rng)
        elif old_value and column_type == "TEXT":
            new_value = corrupt_text(old_value.encode(), rng).decode(errors="replace")
        else:
            new_value = float(rng.choice(EXTREME_NUMBERS))
        database.execute(f'UPDATE OR IGNORE {table} SET "{column}" = ? WHERE rowid = ?', (new_value, row))

    return edit_database(data, update_cell)


def corrupt_file(data, rng):
    """Returns a corrupted copy of `data`, by a method chosen from its file signature."""
    for signature, corrupt_contents in [
        (b"II", corrupt_tiff_tag),
        (b"PK", corrupt_zip_member),
        (b"SQLite", corrupt_database_cell),
    ]:
        if data.startswith(signature):
            return rng.choice([corrupt_binary, corrupt_contents, corrupt_contents])(data, rng)
    return (corrupt_binary if b"\0" in data else corrupt_text)(data, rng)
