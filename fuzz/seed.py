"""Starts each fuzz target's corpus with the bytes that were recorded from Spark."""

import hashlib
import json
import struct
from collections.abc import Iterator
from pathlib import Path

HERE = Path(__file__).parent
CORE = json.loads((HERE.parent / "tests/vectors/core.json").read_text())
SECURITY = json.loads((HERE.parent / "tests/vectors/security.json").read_text())
PUSH = json.loads((HERE.parent / "tests/vectors/push.json").read_text())
FRAMES = [bytes.fromhex(frame["hex"]) for frame in CORE["frames"]]
MESSAGES = [bytes.fromhex(message["hex"]) for message in CORE["payloads"] + PUSH["messages"]]
# What faro-spark.jar sends: a hello, a claim, a renewal and an end.
MESSAGES += [bytes([kind]) + b"\0\0\0\2/a" for kind in range(100, 104)]
# A driver's watch, and a peer's requests: with an offer, with a list of maps, and with a digest.
TEXT, ONE, MAP = b"\0\0\0\1a", b"\0\0\0\1", struct.pack(">iqqq", 1, 2, 3, 4)
MESSAGES += [b"\x68" + TEXT + ONE + b"\0" + (ONE + TEXT) * 3 + b"\1" + ONE * 2]
MESSAGES += [b"\x6f" + TEXT * 3 + b"\1" + TEXT + b"\0" + ONE, b"\x70" + TEXT + ONE + MAP]
MESSAGES += [b"\x72" + TEXT * 2 + ONE + MAP + ONE + TEXT + b"\1" + TEXT * 2]
MESSAGES += [bytes([kind]) + TEXT + ONE * 2 for kind in (110, 113, 115, 116)]
RPC_HEADER_BYTES = 21


def wire() -> Iterator[bytes]:
    yield from (b"\0\3" + frame for frame in FRAMES)
    yield from (b"\2\0" + message for message in MESSAGES)
    yield from (b"\3\0" + path["fileName"].encode() for path in CORE["paths"])
    yield b"\4\0" + struct.pack(">hbb4q", 30, 1, 3, 0, 10, 10, 30)
    yield from (b"\5\0" + bytes.fromhex(bitmap["in_merge_statuses"]) for bitmap in PUSH["bitmaps"])
    yield b'\6\0sort:{"mergeDir":"merge_manager_1","attemptId":"1"}}}'


def connection() -> Iterator[bytes]:
    def step(kind: int, data: bytes) -> bytes:
        return bytes([kind, len(data[:255])]) + data[:255]

    chunks = b"".join(step(8, bytes([1, 0, chunk])) for chunk in range(3))
    yield from (step(11, frame) for frame in FRAMES)
    yield step(10, bytes([0, 1, 0, 2, 3, 2]) + b"ab") * 2
    yield from (step(5, message) + chunks for message in MESSAGES)


def auth() -> Iterator[bytes]:
    for variant, vector in enumerate(SECURITY["sasl"] + SECURITY["auth_engine"]):
        frames = [bytes.fromhex(frame["hex"]) for frame in vector["frames"]]
        yield bytes([0, variant]) + b"".join(frames[::2])
        for frame in frames:
            yield from (bytes([kind, variant]) + frame[RPC_HEADER_BYTES:] for kind in (1, 2))
    for variant, vector in enumerate(SECURITY["auth_engine"]):
        records = [record for record in vector["records"] if record["dir"] == "c2s"]
        yield bytes([3, variant]) + b"".join(bytes.fromhex(record["wire"]) for record in records)
    for variant in range(6):
        yield bytes([4, variant]) + struct.pack(">HHHB", 40_000, 100, 33_000, 1)


for corpus in (wire, connection, auth):
    folder = HERE / "corpus" / corpus.__name__
    folder.mkdir(parents=True, exist_ok=True)
    for seed in corpus():
        (folder / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
