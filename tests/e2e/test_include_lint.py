"""The lint that keeps includes going one way finds each kind of fault."""

import pytest

from lint import includes

TABLE = """| `common/` | basics | `error.h` | |
| `proto/` | the stream | | |
| `report/` | views | | `proto/` |
| `host/` | the collector | | `report/` |
"""
SOUND = {includes.PAGE: TABLE, "common/error.h": "struct error {\n};\n", "proto/framing.h": "",
         "report/view.h": '#include "proto/framing.h"\n',
         "host/web.c": '#include "common/error.h"\n#include "proto/framing.h"\n'}


@pytest.mark.parametrize("change, said", [
    ({}, None),
    ({"proto/framing.c": '#include "report/view.h"\n'}, "proto/framing.c may not include report"),
    ({"agent/run.c": ""}, "its folder has no row"),
    ({"proto/a.h": '#include "proto/b.h"\n', "proto/b.h": '#include "proto/a.h"\n'}, "headers"),
    ({includes.PAGE: TABLE.replace("the stream | |", "the stream | | `host/`")}, "folders"),
    ({includes.PAGE: TABLE.replace("error.h", "gone.h")}, "gone.h, which is not there"),
    ({"host/top.c": "struct error {\n};\n"}, "error is defined in")])
def test_a_fault_is_named(tmp_path, change, said):
    for name, text in {**SOUND, **change}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert [said in fault for fault in includes.faults(tmp_path)] == ([True] if said else [])
