"""Strict stand-ins for Pyroscope and an OpenTelemetry collector, which no registry here packages.

They follow push.proto, profile.proto and pkg/validation of Pyroscope 2.2, and profiles.proto of
opentelemetry-proto 1.11, and share nothing with the programs: not even a protobuf library.
"""

import collections
import gzip
import http.server
import re
import ssl
import threading
import time
import types

from .programs import wait_until

# NUMBER:NAME:TYPE, with * for a repeated field. Fields that virtprof has no use for are refused.
SCHEMAS = {
    "PushRequest": "1:series:*Series",
    "Series": "1:labels:*LabelPair 2:samples:*RawSample",
    "LabelPair": "1:name:string 2:value:string",
    "RawSample": "1:raw_profile:bytes 2:id:string",
    "Pprof": "1:sample_type:*ValueType 2:sample:*PprofSample 3:mapping:*PprofMapping "
             "4:location:*PprofLocation 5:function:*PprofFunction 6:string_table:*string "
             "9:time_nanos:int 10:duration_nanos:int 11:period_type:ValueType 12:period:int "
             "13:comment:*int 14:default_sample_type:int",
    "ValueType": "1:type:int 2:unit:int",
    "PprofSample": "1:location_id:*int 2:value:*int 3:label:*PprofLabel",
    "PprofLabel": "1:key:int 2:str:int",
    "PprofMapping": "1:id:int 3:memory_limit:int 5:filename:int 6:build_id:int 7:has_functions:int "
                    "8:has_filenames:int 9:has_line_numbers:int 10:has_inline_frames:int",
    "PprofLocation": "1:id:int 2:mapping_id:int 3:address:int 4:line:*Line",
    "Line": "1:function:int 2:line:int",
    "PprofFunction": "1:id:int 2:name:int 3:system_name:int 4:filename:int 5:start_line:int",

    "ProfilesData": "1:resource_profiles:*ResourceProfiles 2:dictionary:Dictionary",
    "Dictionary": "1:mapping:*Mapping 2:location:*Location 3:function:*Function 4:link:*Link "
                  "5:string:*string 6:attribute:*KeyValueAndUnit 7:stack:*Stack",
    "ResourceProfiles": "1:resource:Resource 2:scope_profiles:*ScopeProfiles",
    "Resource": "1:attributes:*KeyValue",
    "KeyValue": "1:key:string 2:value:AnyValue",
    "AnyValue": "1:string_value:string 3:int_value:int",
    "ScopeProfiles": "1:scope:Scope 2:profiles:*Profile",
    "Scope": "1:name:string 2:version:string",
    "Profile": "1:sample_type:ValueType 2:samples:*Sample 3:time_unix_nano:fixed64 "
               "4:duration_nano:int 5:period_type:ValueType 6:period:int",
    "Sample": "1:stack_index:int 2:attribute_indices:*int 4:values:*int",
    "Mapping": "2:memory_limit:int 4:filename:int 5:attribute_indices:*int",
    "Stack": "1:location_indices:*int",
    "Location": "1:mapping_index:int 2:address:int 3:lines:*Line 4:attribute_indices:*int",
    "Function": "1:name:int 2:system_name:int 3:filename:int 4:start_line:int",
    "Link": "1:trace_id:bytes 2:span_id:bytes",
    "KeyValueAndUnit": "1:key:int 2:value:AnyValue",
}
FIELDS = {message: {int(number): (name, kind.lstrip("*"), kind.startswith("*"))
                    for number, name, kind in (field.split(":") for field in fields.split())}
          for message, fields in SCHEMAS.items()}
DEFAULTS = {"int": 0, "fixed64": 0, "string": "", "bytes": b""}

# `frames` are names, from the outermost in. `count` is None in OTLP, which has only the weight.
Received = collections.namedtuple("Received", "type labels frames count weight time")


def varint(data, at):
    number = shift = 0
    while data[at] & 0x80:
        number, shift, at = number | (data[at] & 0x7f) << shift, shift + 7, at + 1
    return number | data[at] << shift, at + 1


def values_of(kind, wire_type, is_repeated, data, at):
    """The values of one field, and where the next starts."""
    if wire_type == 1 and kind == "fixed64":
        return [int.from_bytes(data[at:at + 8], "little")], at + 8
    number, at = varint(data, at)
    if wire_type == 0 and kind == "int":
        return [number], at
    body, end = data[at:at + number], at + number
    assert wire_type == 2 and end <= len(data) and kind != "fixed64"
    if kind != "int":
        return [{"string": bytes.decode, "bytes": bytes}[kind](body) if kind in DEFAULTS
                else decode(kind, body)], end
    assert is_repeated
    values = []
    while at < end:
        number, at = varint(data, at)
        values.append(number)
    return values, end


def decode(message, data):
    found = {name: [] if is_repeated else DEFAULTS.get(kind)
             for name, kind, is_repeated in FIELDS[message].values()}
    at, seen = 0, set()
    while at < len(data):
        tag, at = varint(data, at)
        name, kind, is_repeated = FIELDS[message][tag >> 3]
        values, at = values_of(kind, tag & 7, is_repeated, data, at)
        assert is_repeated or name not in seen, f"{message}.{name} comes twice"
        seen.add(name)
        found[name] = found[name].__iadd__(values) if is_repeated else values[0]
    assert at == len(data)
    return types.SimpleNamespace(**found)


def without_repeats(pairs):
    pairs = list(pairs)
    assert len(dict(pairs)) == len(pairs), f"a key comes twice: {pairs}"
    return dict(pairs)


def read_pyroscope(body):
    (series,) = decode("PushRequest", body).series
    labels = without_repeats((label.name, label.value) for label in series.labels)
    (raw,) = series.samples
    assert re.fullmatch("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", raw.id)
    unpacked = gzip.decompress(raw.raw_profile)
    profile = decode("Pprof", unpacked)
    assert len(unpacked) < 2 << 20 and 0 < len(profile.sample) <= 16000
    assert -600 < time.time() - profile.time_nanos / 1e9 < 3600, "outside the ingestion window"

    text = profile.string_table
    mappings, locations, functions = (
        without_repeats((entry.id, entry) for entry in table)
        for table in (profile.mapping, profile.location, profile.function))
    assert text[0] == "" and not any(0 in table for table in (mappings, locations, functions))
    assert all(location.mapping_id in {0, *mappings} for location in profile.location)
    (samples, kind), period = profile.sample_type, profile.period_type
    assert (text[samples.type], text[samples.unit]) == ("samples", "count")
    parts = [labels.pop("__name__"), *(text[number] for number in (kind.type, kind.unit,
                                                                   period.type, period.unit))]
    assert all(re.fullmatch(r"[a-zA-Z_]\w*", part, re.ASCII) for part in parts), parts

    received = []
    for sample in profile.sample:
        merged = without_repeats([*labels.items(),
                                  *((text[label.key], text[label.str]) for label in sample.label)])
        assert merged["service_name"] and len(merged) < 30 and len(sample.location_id) <= 1000
        for name, value in merged.items():
            assert re.fullmatch(r"(?!__)[a-zA-Z_]\w{0,1023}", name, re.ASCII), name
            assert 0 < len(value.encode()) <= 2048
        frames = [text[functions[line.function].name] for number in sample.location_id
                  for line in locations[number].line]
        count, weight = sample.value
        received.append(Received(":".join(parts), merged, tuple(frames[::-1]), count, weight,
                                 profile.time_nanos))
    return received


class OtlpTables:
    """Also refuses what the protocol only advises against: unused and repeated entries."""

    def __init__(self, dictionary):
        self.tables, self.unused = vars(dictionary), set()
        for name, table in self.tables.items():
            zero = table[0] if name == "string" else any(map(bool, vars(table[0]).values()))
            assert not zero or name == "link", f"entry 0 of {name} is not the zero value"
            assert len(set(map(repr, table))) == len(table), f"{name} repeats an entry"
            self.unused |= {(name, index) for index in range(1, len(table))}
        assert vars(dictionary.link[0]) == {"trace_id": bytes(16), "span_id": bytes(8)}

    def get(self, name, index):
        self.unused.discard((name, index))
        return self.tables[name][index]

    def attributes(self, owner):
        found = [self.get("attribute", index) for index in owner.attribute_indices]
        return without_repeats((self.get("string", attribute.key), any_value(attribute.value))
                               for attribute in found)

    def names(self, location):
        mapping = self.get("mapping", location.mapping_index)
        self.get("string", mapping.filename)
        assert location.address <= mapping.memory_limit and location.lines
        assert set(self.attributes(mapping)) <= {"process.executable.build_id.gnu"}
        assert set(self.attributes(location)) <= {"profile.frame.type"}
        for line in location.lines:
            function = self.get("function", line.function)
            name, *_ = [self.get("string", index)
                        for index in (function.name, function.system_name, function.filename)]
            assert name
            yield name


def any_value(value):
    return value.string_value or value.int_value


def read_otlp(body):
    data, received = decode("ProfilesData", body), []
    tables = OtlpTables(data.dictionary)
    for resource in data.resource_profiles:
        labels = without_repeats((attribute.key, any_value(attribute.value))
                                 for attribute in resource.resource.attributes)
        for profile in (profile for scope in resource.scope_profiles for profile in scope.profiles):
            kind, unit, _, _ = (tables.get("string", index) for measure in
                                (profile.sample_type, profile.period_type)
                                for index in (measure.type, measure.unit))
            assert profile.samples and labels["service.name"]
            for sample in profile.samples:
                frames = [name for index in tables.get("stack", sample.stack_index).location_indices
                          for name in tables.names(tables.get("location", index))]
                (weight,) = sample.values
                received.append(Received(f"{kind}:{unit}", {**labels, **tables.attributes(sample)},
                                         tuple(frames[::-1]), None, weight, profile.time_unix_nano))
    assert not tables.unused, tables.unused
    return received


def total(samples, kind):
    return sum(sample.weight for sample in samples if f":{kind}:" in f":{sample.type}")


PROTOCOLS = {
    "pyroscope": ("/push.v1.PusherService/Push", "application/proto", read_pyroscope),
    "otlp": ("/v1development/profiles", "application/x-protobuf", read_otlp),
}
CUT = "takes the request, and closes the connection"
Answer = collections.namedtuple("Answer", "status body headers", defaults=(b"", {}))


class Receiver(http.server.ThreadingHTTPServer):
    """`script` is given each request's samples and body, and returns an Answer, CUT or None."""

    request_queue_size = 128

    def __init__(self, protocol, prefix="", certificate=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.protocol, self.prefix, self.script = protocol, prefix, lambda samples, body: None
        self.samples, self.requests, self.faults, self.lock = [], [], [], threading.Lock()
        self.url = f"http{'s' * bool(certificate)}://127.0.0.1:{self.server_port}{prefix}"
        self.destination = f"{protocol}:{self.url}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
        assert not self.faults

    def handle_error(self, *_):
        """A collector may be killed in the middle of a request."""

    def read(self, request, body):
        path, content_type, reader = PROTOCOLS[self.protocol]
        assert (request.path, request.headers["Content-Type"]) == (self.prefix + path, content_type)
        encoding = request.headers["Content-Encoding"]
        return reader({None: bytes, "gzip": gzip.decompress}[encoding](body))

    def total(self, kind="cpu"):
        assert not self.faults
        return total(self.samples, kind)

    def wait_for(self, weight, kind="cpu"):
        wait_until(lambda: self.total(kind) >= weight, f"{self.protocol} has {weight} of {kind}")
        assert self.total(kind) == weight


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def log_message(self, *_):
        pass

    def do_POST(self):
        receiver, size = self.server, int(self.headers["Content-Length"])
        if len(body := self.rfile.read(size)) < size:
            return
        try:
            samples = receiver.read(self, body)
        except Exception as fault:
            receiver.faults.append(fault)
            raise
        answer = receiver.script(samples, body) or Answer(200)
        with receiver.lock:
            receiver.requests.append((time.monotonic(), self.headers, answer))
            if answer is CUT or answer == Answer(200):
                receiver.samples += samples
        if answer is CUT:
            self.close_connection = True
            return
        self.send_response(answer.status)
        for name, value in {"Content-Length": len(answer.body), **answer.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer.body)
