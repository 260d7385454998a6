"""Greets faro at each address, over and over, until a line arrives. Prints what came of it."""

import json
import select
import socket
import struct
import sys
from collections import Counter

HELLO = struct.pack(">qbqib", 22, 3, 1, 1, 100)


def knock(address):
    try:
        with socket.create_connection((address, 7337), 120) as connection:
            connection.sendall(HELLO)
            return "answered" if connection.recv(1) else "closed"
    except ConnectionRefusedError:
        return "refused"
    except ConnectionError:
        return "closed"


outcomes = Counter()
print("{}", flush=True)
while not select.select([sys.stdin], [], [], 0.02)[0]:
    outcomes.update(map(knock, sys.argv[1:]))
print(json.dumps(outcomes), flush=True)
