"""Text as editors and shells save it. Each form takes a string, and gives bytes."""

FORMS = {
    "no last newline": lambda text: text.rstrip().encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "byte order mark": lambda text: text.encode("utf-8-sig"),
    "a mark on each line": lambda text: ("\ufeff" + text.replace("\n", "\n\ufeff")).encode(),
    "blank lines and spaces": lambda text: ("\n" + text.replace("\n", "  \n") + "\n").encode(),
}

# For a file that holds one value.
VALUE_FORMS = FORMS | {
    "double quotes": lambda text: f'"{text.strip()}" \r\n'.encode(),
    "single quotes": lambda text: f"'{text.strip()}'".encode(),
    "curly quotes": lambda text: f"\u201c{text.strip()}\u201d\n".encode(),
    "no-break spaces": lambda text: f"\u00a0{text.strip()}\u00a0\n".encode(),
}

NOT_UTF_8 = {
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-le"),
    "latin-1": lambda text: (text + "# café\n").encode("latin-1"),
}
