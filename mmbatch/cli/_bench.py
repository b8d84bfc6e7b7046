"""``mmbatch bench``: time mmbatch beside its peers, in one run."""

from __future__ import annotations

import json
import sys
from argparse import Namespace

from .._utils import InputError, check_output
from ..bench import SUITES, describe_machine, run_suite


def run(args: Namespace) -> None:
    unknown = set(args.suites) - set(SUITES)
    if unknown:
        raise InputError(f'there is no suite {min(unknown)}. Choose from {", ".join(SUITES)}.')
    if sys.platform != 'linux':
        raise InputError('this needs Linux, as it forks and reads /proc. mmbatch profile times your config anywhere.')
    if args.json:
        check_output(args.json, mark=b'"machine": {', option='--json')
        args.json.parent.mkdir(parents=True, exist_ok=True)
    machine = describe_machine()
    print(', '.join(f'{key}: {value}' for key, value in machine.items()))
    reports = []
    for suite in args.suites or [name for name in SUITES if name != 'soak']:
        for report in run_suite(suite, args):
            report.show()
            reports.append(report._asdict())
            if args.json:  # After each, so that a later suite's failure loses nothing.
                args.json.write_text(json.dumps({'machine': machine, 'reports': reports}, indent=1))
