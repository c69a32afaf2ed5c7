"""The rules for delimited text, written the slow and obvious way, for the scanner to be compared with."""

import re

LINE_END = re.compile(rb"\r\n|\r|\n|\Z")


def records(data, start, fields, delimiter=b",", single_line=False):
    """Yields (line, offset, bytes, values or the fault's name). Lines count from 0 at `start`."""
    boundary = rb"(?=" + re.escape(delimiter) + rb"|\r|\n|\Z)"
    quoted = re.compile(rb'"((?:[^"' + rb"\r\n" * single_line + rb']|"")*+)"' + boundary)
    bare = re.compile(rb"[^\r\n]*?" + boundary)
    line = 0
    while start < len(data):
        at, values = start, []
        while values is not None:
            if not data.startswith(b'"', at):
                found = bare.match(data, at)
                values.append(found[0] or None)
            elif found := quoted.match(data, at):
                values.append(found[1].replace(b'""', b'"'))
            else:
                values, at = None, LINE_END.search(data, start).start()
                break
            at = found.end()
            if not data.startswith(delimiter, at):
                break
            at += len(delimiter)
        body, end = data[start:at], LINE_END.match(data, at).end()
        if values is None:
            yield line, start, body, "BAD_QUOTE"
        elif fields == 1 and not body:
            if data[start:].strip(b"\r\n"):
                yield line, start, body, [None]
        elif all(value is None for value in values) or (len(values) < fields and not body.strip(b" \t")):
            pass
        elif len(values) < fields or any(values[fields:]):
            yield line, start, body, "FIELD_COUNT"
        else:
            yield line, start, body, values[:fields]
        line, start = line + 1 + len(re.findall(rb"\r\n|\r|\n", body)), end
