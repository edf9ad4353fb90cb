"""Runs and files that no writer of ours would make, though their checksums hold."""

import json
import struct
import zlib

U32, U64 = 2**32 - 1, 2**64 - 1
HEADER = struct.Struct("<7I2Q")
EXTREMES = [0, 1, 2, U32, U32 + 1, 2**62, 2**63 - 1, 2**63, U64 - 1, U64]
NAMES = [
    b"k",
    b"ncclDevKernel_AllReduce",
    b"_Z4copyILi1024EEvPK6float4PS0_",
    b"_Z1fI" + b"P" * 400 + b"iEvv",
    b"Kokkos::parallel_for  (",
    b"(unattributed)",
    "界\u202e\x1b[2J<".encode() * 30 + b"\xff",
    *b"duration resident issuing tensor warps read_bytes write_bytes dropped wait".split(),
]
OPS, QUEUES = 5, 3
# Columns in their stored order. A number is how many codes there are, and a star marks steps.
DEFINITIONS = {
    3: "kind *name 2 size size size size size size size size size size 2",
    4: "2 2 *size",
}
EVENTS = {
    5: "*start length op queue *9 2 *3 size",
    6: "*start op 2",
    7: "*start length name 7 3 *9",
    8: "*start 4 2 2 *3 size",
    9: "*start length share share share share size size",
    10: "*start op queue name float",
    11: "*start 2 2 name *size name size *size size",
    12: "*start 12 7 name 3 3 3",
    13: "*start length 4",
    14: "*start length op queue size size size size size size size size",
}


def chunk(table, rows, payload, *rest):
    header = HEADER.pack(0, table, rows, len(payload), zlib.crc32(payload), *rest or [0] * 4)[4:]
    return struct.pack("<I", zlib.crc32(header)) + header + payload


def column(values, has_steps):
    if has_steps:
        steps = [(b - a + 2**63) % 2**64 - 2**63 for a, b in zip([0, *values], values)]  # noqa: B905
        values = [(step << 1 ^ step >> 63) & U64 for step in steps]
    whole, size = struct.pack(f"<{len(values)}Q", *values), struct.pack("<I", len(values))
    return struct.pack("<QB", 0, 8) + b"".join(size + whole[byte::8] for byte in range(8))


def with_odd_values(document, choose, rate):
    """The same JSON, with some numbers at their limits and some lists and texts changed."""
    is_odd = choose.random() < rate
    match document:
        case dict():
            return {key: with_odd_values(it, choose, rate) for key, it in document.items()}
        case list():
            items = choose.choice([[], document[:1], document * 2]) if is_odd else document
            return [with_odd_values(it, choose, rate) for it in items]
        case bool():
            return document != is_odd
        case int() if is_odd:
            return choose.choice(EXTREMES if document >= 10_000 else [0, 1, 255, U32])
        case float() if is_odd:
            return choose.choice([0.0, -1.0, 5e-324, 1e-30, 1e30, 1.7e308])
    return document


def with_odd_bytes(whole, choose, within=None):
    """Some bytes are changed, and at times the end is cut off."""
    changed = bytearray(whole)
    for _ in range(choose.choice([1, 2, 8]) if whole else 0):
        odd = choose.choice([b"\0", b"\x7f", b"\x90", b"\xff", b"\xff" * 8, choose.randbytes(1)])
        at = choose.choice(within or range(len(whole)))
        changed[at : at + len(odd)] = odd[: len(whole) - at]
    return bytes(changed[: choose.choice([None] * 9 + [choose.randint(0, len(whole))])])


def with_odd_chunks(segment, choose):
    """A few chunks are changed, repeated or dropped."""
    chunks, at = [], 12
    while at < len(segment):
        _, table, rows, size, _, *rest = HEADER.unpack_from(segment, at)
        at += HEADER.size + size
        chunks.append([table, rows, segment[at - size : at], *rest])
    for it in choose.choices(chunks, k=3):
        match choose.randrange(8):
            case 0:
                it[choose.choice([0, 1])] = choose.choice([*range(16), 16384, U32])
            case 1:
                it[choose.choice([5, 6])] = choose.choice(EXTREMES)
            case 2:
                chunks.insert(choose.randrange(len(chunks)), it)
            case 3:
                chunks.pop(choose.randrange(len(chunks)))
            case _ if it[2].startswith(b'{"') and it[2].isascii() and it[2].endswith(b"}}"):
                it[2] = json.dumps(with_odd_values(json.loads(it[2]), choose, 0.3)).encode() + b" "
            case _:
                it[2:3], it[6] = [with_odd_bytes(it[2], choose)], choose.choice([it[6], U64])
    return segment[:12] + b"".join(chunk(*it) for it in chunks)


class Absurd:
    """Writes a run of every table and note. Some share of its values are at their limits."""

    def __init__(self, directory, choose):
        self.choose, self.rate = choose, choose.choice([0, 0.01, 0.05, 0.3])
        self.step = choose.choice([1, 3000, 10**6, 10**10])
        directory.mkdir()
        launch = {"command": ["a"], "statically_linked": False}
        launch["extra"] = choose.choice([None, "counters", "hotspots"])
        plan = {"sample": {"window": 1000, "period": 20_000}, "segment_bytes": 1}
        launch["capture"] = {"began": 0, "delay": 0, "is_paused": False} | plan
        ended = {"exit": {"time": 10**9, "code": 0}}
        counters = [it.decode() for it in NAMES[8:14] if choose.random() < 0.9]
        sampling = {"sampling": {"period": 10_000, "counters": counters}}
        of_agent = [it for it in EVENTS if it == 5 or choose.random() < (0.7 if it < 13 else 0.4)]
        roles = [([{"launch": launch}, ended], []), ([sampling, ended], [9])]
        roles = roles[: choose.choice([1, 2])] + [([], of_agent)] * choose.choice([1, 1, 3])
        for pid, (notes, tables) in enumerate(roles, 1):
            for number, ending in enumerate(choose.choice([["kseg"], ["ktotals", "kseg"]])):
                path = directory / f"host-{pid}-0.{number}.{ending}"
                path.write_bytes(self.segment(pid, notes, tables))

    def segment(self, pid, notes, tables):
        identity = {"host": "host", "boot": "", "pid": pid, "program": "a", "rank": pid, "ranks": 6}
        limits = dict(cores=132, threads_per_warp=32, warps=64, blocks=32, registers=9000)
        limits |= dict(register_files=4, register_granule=256, shared_bytes=9000)
        limits |= dict(shared_reserve=1024, shared_granule=128)
        device = dict(id=0, name="GPU", key="0", limits=limits, peak_bytes_per_second=10**12)
        checkpoint = dict(time=10**9, unix_ns=10**9, good_until=10**9, dropped=0, closed=True)
        notes = [
            {"identity": identity | {"since": 10_000, "since_unix_ns": 10_000}},
            {"device": device},
            *([{"trimmed": {"until": 20_000}}] if 14 in tables else []),
            *(notes or [{"checkpoint": checkpoint}]),
        ]
        notes = with_odd_values(notes + notes[-1:], self.choose, self.rate / 2) or notes
        names = [b"", *NAMES]
        lengths, text = column([len(it) for it in names], False), b"".join(names)
        chunks = [chunk(1, 1, json.dumps(note).encode()) for note in notes]
        chunks.append(chunk(2, len(names), lengths + struct.pack("<I", len(text)) + text))
        chunks += [self.table(3, OPS), self.table(4, QUEUES)]
        chunks += [self.table(it, self.choose.choice([1, 4, 60])) for it in tables * 2]
        return b"kernscop\1\0\0\0" + b"".join(chunks)

    def table(self, table, count):
        kinds = (DEFINITIONS | EVENTS)[table].split()
        columns = [[self.value(kind.strip("*")) for _ in range(count)] for kind in kinds]
        bounds = [0, 0]
        if table in EVENTS:
            starts = columns[0] = sorted(columns[0])
            if table in (9, 13) and self.choose.random() < 0.7:
                ends = [*starts[1:], U64 if self.is_odd() else min(starts[-1] + self.step, U64)]
                columns[1] = [max(end - it, table == 9) for it, end in zip(starts, ends)]  # noqa: B905
            lengths = columns[1] if "length" in kinds else [0] * count
            bounds = [starts[0], min(max(map(sum, zip(starts, lengths, strict=True))), U64)]
        payload = b"".join(column(it, "*" in kind) for it, kind in zip(columns, kinds, strict=True))
        return chunk(table, count, payload, 0, U32, *bounds)

    def is_odd(self):
        return self.choose.random() < self.rate

    def value(self, kind):
        choose = self.choose
        if kind == "float":
            odd = [0, -1, 1e308, 5e-324, float("inf"), float("nan")]
            number = choose.choice(odd) if self.is_odd() else choose.random() * 100
            return int.from_bytes(struct.pack("<d", number), "little")
        ids = {"name": len(NAMES) + 1, "op": OPS, "queue": QUEUES}
        if kind in ids:
            return choose.randrange(ids[kind])
        if kind == "kind":
            return choose.choice([1, 1, choose.randrange(14)])
        if self.is_odd():
            return choose.choice(EXTREMES)
        if kind == "start":
            return 10_000 + choose.randrange(100 * self.step)
        usual = {"length": 4 * self.step, "size": 9, "share": 10_000}
        return 1 + choose.randrange(usual[kind]) if kind in usual else choose.randrange(int(kind))
