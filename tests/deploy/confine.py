"""`confine.py PROFILE COMMAND...` runs a command under a seccomp profile in the OCI format."""

import ctypes
import json
import os
import sys

ACTIONS = {"SCMP_ACT_ALLOW": 0x7FFF0000, "SCMP_ACT_KILL_PROCESS": 0x80000000}
ERRNO = 0x00050000
OPERATORS = {"SCMP_CMP_EQ": 4, "SCMP_CMP_MASKED_EQ": 7}


class Comparison(ctypes.Structure):
    _fields_ = (
        ("index", ctypes.c_uint),
        ("op", ctypes.c_int),
        ("value", ctypes.c_uint64),
        ("value_two", ctypes.c_uint64),
    )


def action(name, errno):
    return ctypes.c_uint32(ERRNO | errno if name == "SCMP_ACT_ERRNO" else ACTIONS[name])


def confine(profile):
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    default = action(profile["defaultAction"], profile.get("defaultErrnoRet"))
    context = ctypes.c_void_p(library.seccomp_init(default))
    for rule in profile["syscalls"]:
        listed = [
            (arg["index"], OPERATORS[arg["op"]], arg["value"], arg.get("valueTwo", 0))
            for arg in rule.get("args", [])
        ]
        comparisons = (Comparison * len(listed))(*listed)
        verdict = action(rule["action"], rule.get("errnoRet"))
        for name in rule["names"]:
            call = library.seccomp_syscall_resolve_name(name.encode())
            added = library.seccomp_rule_add_array(context, verdict, call, len(listed), comparisons)
            assert added == 0, f"no rule for {name}"
    assert library.seccomp_load(context) == 0


if __name__ == "__main__":
    confine(json.loads(sys.argv[1]))
    os.execv(sys.argv[2], sys.argv[2:])
