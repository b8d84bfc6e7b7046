"""Run the CUDA tests and the GPU benchmarks, and write both results to one JSON file: ``check_gpu.py [FILE]``."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[1]


def main(destination: str = 'gpu-results.json') -> int:
    # Only the files that may hold CUDA tests are collected, since others import ONNX and the like.
    files = [path for path in ROOT.glob('tests/**/test_*.py') if re.search('cuda|DEVICES', path.read_text('utf-8'))]
    os.environ.setdefault('CUBLAS_WORKSPACE_CONFIG', ':4096:8')  # deterministic=True needs it before CUDA starts.
    with tempfile.TemporaryDirectory() as scratch:
        tests = Path(scratch, 'tests.xml')
        bench = Path(scratch, 'bench.json')
        commands = (
            ['pytest', '-q', '-m', 'cuda', '--junitxml', tests, *files],
            ['mmbatch', 'bench', 'gpu', '--json', bench],
        )
        statuses = [subprocess.run([sys.executable, '-m', *command], cwd=ROOT).returncode for command in commands]
        outcomes: dict[str, list[str]] = {'passed': [], 'failure': [], 'error': [], 'skipped': []}
        for case in ElementTree.parse(tests).iter('testcase'):
            outcome = next((child.tag for child in case if child.tag in outcomes), 'passed')
            outcomes[outcome].append(f'{case.get("classname")}::{case.get("name")}')
        benchmarks = json.loads(bench.read_text()) if bench.exists() else 'failed'
    Path(destination).write_text(json.dumps({'tests': outcomes, 'benchmarks': benchmarks}, indent=1))
    print(', '.join(f'{outcome}: {len(names)}' for outcome, names in outcomes.items()), f'- written to {destination}')
    return int(any(statuses) or not outcomes['passed'])


if __name__ == '__main__':
    sys.exit(main(*sys.argv[1:]))
